"""Small graphs written as literals, and random orders of a graph's tasks."""

import random

import memplan
from memplan.model.order import first_ready_order
from memplan.passes.precedence import apply_order, precedence_edges


def graph(registers, *tasks, **top):
    """Registers are sizes or keys by id. A task is "reads > writes", with its other keys if it has any."""
    entries = []
    for index, task in enumerate(tasks):
        text, keys = (task, {}) if isinstance(task, str) else task
        reads, writes = text.split(">")
        entries.append({"id": f"t{index}", "reads": reads.split(), "writes": writes.split(), **keys})
    sized = [{"id": name, **({"bytes": keys} if isinstance(keys, int) else keys)} for name, keys in registers.items()]
    return memplan.load({"registers": sized, "tasks": entries, **top})


def chain(costs, most=4, **keys):
    """Task i writes r<i>, which the next reads."""
    ranged = {"bytes": 8, "min_register_num": 1, "max_register_num": most, **keys}
    tasks = [{"id": f"t{i}", "cost": cost, "reads": [f"r{i - 1}"], "writes": [f"r{i}"]} for i, cost in enumerate(costs)]
    tasks[0]["reads"] = tasks[-1]["writes"] = []
    registers = [{"id": f"r{i}", **ranged} for i in range(len(costs) - 1)]
    return {"execution": "pipelined", "registers": registers, "tasks": tasks}


def any_order(given, seed):
    slots = random.Random(seed).sample(range(len(given.tasks)), len(given.tasks))
    waits_for = [[] for _ in slots]
    for earlier, later in precedence_edges(given).tolist():
        waits_for[slots[later]].append(slots[earlier])
    tasks = dict(zip(slots, given.tasks, strict=True))
    return apply_order(given, [tasks[slot] for slot in first_ready_order(slots, waits_for)])
