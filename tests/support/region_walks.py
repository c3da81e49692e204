"""Follows a Paddle or torch plan as a runtime would: one branch at a time, and round each loop again."""

import itertools

_BRANCHES, _JOINS = ("if", "cond"), ("if.yield", "cond.yield")


def _paths(tasks):
    """Every choice of branches, with each loop's body run 0 and 2 times. Branches must not be nested."""
    parts, rank = [], 0
    while rank < len(tasks):
        task, stop = tasks[rank], rank + 1
        if task.op in _BRANCHES:
            joins = list(itertools.takewhile(lambda i: tasks[i].op not in _BRANCHES, range(stop, len(tasks))))
            joins = [i for i in joins if tasks[i].op in _JOINS]
            middle, stop = joins[len(joins) // 2 - 1] + 1, joins[-1] + 1
            parts.append([tasks[rank:middle], [task, *tasks[middle:stop]]])
        elif task.op == "while":
            stop = next(i for i in range(rank, len(tasks)) if tasks[i].op == "while.end")
            parts.append([[task], [task, *tasks[rank + 1 : stop] * 2]])
        elif task.op == "while_loop.enter" and tasks[stop].op != task.op:
            test = next(i for i in range(rank, len(tasks)) if tasks[i].op == "while_loop") + 1
            head, stop = tasks[stop:test], next(i for i in range(rank, len(tasks)) if tasks[i].op == "while_loop.end")
            parts.append([[task, *head], [task, *tasks[rank + 1 : stop] * 2, *head]])
        else:
            parts.append([[] if task.op.endswith(".end") else [task]])
        rank = stop
    return [[task for part in choice for task in part] for choice in itertools.product(*parts)]


def assert_every_path_is_safe(plan):
    graph, registers = plan.graph, {register.id: register for register in plan.graph.registers}

    def root(name):
        return root(registers[name].view_of) if registers[name].view_of else name

    def span(name):
        start = plan.placements[name].offset if name in plan.placements else None
        return range(0) if start is None else range(start, start + registers[name].bytes)

    paths = _paths(list(graph.tasks))
    assert len(paths) > 1
    for path in paths:
        given = [*graph.inputs, *(name for name in registers if registers[name].persistable)]
        holder = {byte: name for name in given for byte in span(name)}
        for task in path:
            for name in task.reads:
                assert all(holder.get(byte) == root(name) for byte in span(name)), f"{task.id} finds {name} overwritten"
            for name in [*task.updates, *(name for name in task.writes if not registers[name].view_of)]:
                holder |= dict.fromkeys(span(name), root(name))
        for name in graph.outputs:
            assert all(holder.get(byte) == root(name) for byte in span(name)), f"the output {name} is overwritten"
