"""Runs the graphs of `arithmetic_graphs`, and what passes make of them, one byte at a time.

    graph = memplan.load(arithmetic_graph(seed))
    assert results(graph, changed) == results(graph)             # every register in bytes of its own
    assert results_in_arena(graph, plan, seed) == results(graph)  # at the plan's offsets

The first graph says what each task computes. A kernel reads its operands anew for each byte that it stores, so an
unsafe overlap shows. A fusion stores only its own results, and works the inner values out when it needs them.
"""

import json
import random
from collections import defaultdict
from hashlib import shake_128
from itertools import groupby, islice
from zlib import crc32

from allowed_orders import ITERATIONS, allowed_orders
from arithmetic_graphs import WINDOW, arithmetic_graph
from memplan.formats.memplan_json.plans import write_plan

__all__ = ["arithmetic_graph", "results", "results_in_arena", "wrong_values"]


def results(original, changed=None):
    """The outputs and the state after each iteration, and what each task with effects saw."""
    graph = changed or original
    return _Machine(original, graph, {}).run(_in_rank_order(graph))


def results_in_arena(original, plan, seed=None):
    """With a seed, tasks run in a random order that the edges and the ctrl registers allow."""
    order = _in_rank_order(plan.graph) if seed is None else next(allowed_orders(_document(plan), random.Random(seed)))
    return _in_arena(original, plan).run(order)


def wrong_values(original, plan, seed, orders):
    """What differs from the original, in the first of several allowed orders in which anything does.

    Every value that a task stores is compared, and not only the outputs.
    """
    reference = _Machine(original, original, {})
    wanted = reference.run(_in_rank_order(original))
    for order in islice(allowed_orders(_document(plan), random.Random(seed)), orders):
        machine = _in_arena(original, plan)
        found = machine.run(order)
        wrong = [key for key, values in machine.stored.items() if values != reference.stored[key]]
        if wrong := wrong + [key for key in wanted if found[key] != wanted[key]]:
            return wrong
    return []


def _in_rank_order(graph):
    return [(task.id, iteration) for iteration in range(ITERATIONS) for task in graph.tasks]


def _document(plan):
    return json.loads(write_plan(plan))


def _in_arena(original, plan):
    arenas = {name: bytearray(b"\xa5" * memory.bytes) for name, memory in plan.memories.items()}
    homes = {
        register.id: memoryview(arenas[register.memory])[plan.placements[register.id].offset :]
        for register in plan.graph.registers
        if register.view_of is None and register.id in plan.placements
    }
    return _Machine(original, plan.graph, homes, plan.options.keep_inputs)


def _holds(register):
    return register.attrs["holds"]


class _Machine:
    def __init__(self, original, graph, homes, keep_inputs=False):
        self.graph, self.registers = graph, {register.id: register for register in graph.registers}
        self.meant = {register.id: register for register in original.registers}
        self.kernels = {task.id: task for task in original.tasks}
        self.tasks = {task.id: task for task in graph.tasks}
        # Effects draw from one stream, so both their order and their count matter.
        self.draws = {task.id: turn for turn, task in enumerate(task for task in graph.tasks if task.effects)}
        self.homes = {
            register.id: memoryview(bytearray(b"\x5a" * register.bytes * register.register_num))
            for register in graph.registers
        } | homes
        self.iteration, self.done, self.seen = 0, defaultdict(set), {}
        self.stored = defaultdict(set)  # every value that a task or a clone of it left, by iteration, task and register
        changed = {self.root(name) for task in graph.tasks for name in task.updates + task.writes}
        self.kept = [name for name in graph.inputs if keep_inputs and name not in changed]

    def root(self, name):
        base = self.registers[name].view_of
        return name if base is None else self.root(base)

    def bytes_of(self, name):
        register = self.registers[name]
        if register.view_of is not None:
            return self.bytes_of(register.view_of)[register.view_offset :][: register.bytes]
        copy = self.iteration % register.register_num
        stride = -(-register.bytes // self.graph.alignment) * self.graph.alignment
        home = self.homes[name]
        return home[copy * min(stride, len(home) // register.register_num) :][: register.bytes]

    def fill(self, names):
        for name in names:
            self.bytes_of(name)[:] = shake_128(f"{name} {self.iteration}".encode()).digest(self.registers[name].bytes)

    def run(self, order):
        """Where iterations overlap, the caller leaves the inputs as they are, and looks only at the end."""
        state = sorted(name for name, register in self.meant.items() if register.external or register.persistable)
        self.fill(state)
        if self.graph.execution == "pipelined":
            self.feed_every_copy()
            stretches = [order]
        else:
            stretches = [list(stretch) for _, stretch in groupby(order, key=lambda step: step[1])]
        for self.iteration, stretch in enumerate(stretches):
            if self.graph.execution != "pipelined":
                self.fill(self.graph.inputs)
            given = {name: bytes(self.bytes_of(name)) for name in self.kept}
            for name, self.iteration in stretch:
                self.execute(self.tasks[name])
            self.iteration = max(iteration for _, iteration in stretch)
            self.seen |= {(self.iteration, name): bytes(self.bytes_of(name)) for name in (*self.graph.outputs, *state)}
            assert given == {name: bytes(self.bytes_of(name)) for name in self.kept}, "a kept input was overwritten"
        return self.seen

    def feed_every_copy(self):
        self.fill(self.graph.inputs)
        first = {name: bytes(self.bytes_of(name)) for name in self.graph.inputs}
        for self.iteration in range(ITERATIONS):
            for name, data in first.items():
                self.bytes_of(name)[:] = data

    def kernel(self, name):
        return self.kernels.get(name) or self.kernel(self.tasks[name].clone_of)

    def by_meaning(self, names):
        return {_holds(self.registers[name]): self.bytes_of(name) for name in names if self.registers[name].bytes}

    def execute(self, task):
        members = [self.kernel(name) for name in task.members or [task.clone_of or task.id]]
        done = self.done[self.iteration]
        done.update(member.id for member in members)
        turn = self.iteration, self.draws.get(task.id)
        salts = {member.id: f"{member.id} {turn} {done.issuperset(member.after)}".encode() for member in members}
        call = _Call(self.meant, members, salts, self.by_meaning(task.reads + task.updates))
        if task.effects:
            self.seen[self.iteration, self.draws[task.id]] = (
                members[0].id,
                [call.whole(name) for name in members[0].reads],
            )
        for name, target in self.by_meaning(task.writes).items():
            if self.meant[name].view_of is None or task.op == "fill":
                for index in range(len(target)):
                    call.known.clear()
                    target[index] = call.computed(name, index)
                self.stored[self.iteration, call.writers[name].id, name].add(bytes(target))
            call.operands[name] = target  # later members use the stored value
        for name, target in self.by_meaning(task.updates).items():
            (member,) = (member for member in members if name in member.updates)
            given = salts[member.id] + b"".join(map(call.whole, (*member.reads, name)))
            target[:] = bytes(crc32(given, index) % 251 for index in range(len(target)))
            self.stored[self.iteration, member.id, name].add(bytes(target))


class _Call:
    """One run of a task. Names are those of the original graph."""

    def __init__(self, registers, members, salts, operands):
        self.registers, self.salts, self.operands, self.known = registers, salts, operands, {}
        self.writers = {name: member for member in members for name in member.writes}

    def whole(self, name):
        if name in self.operands:
            return bytes(self.operands[name])
        return bytes(self.at(name, index) for index in range(self.registers[name].bytes))

    def at(self, name, index):
        register = self.registers[name]
        index %= register.bytes
        if name in self.operands:
            return self.operands[name][index]
        if register.view_of is not None:
            return self.at(register.view_of, register.view_offset + index)
        if (name, index) not in self.known:
            self.known[name, index] = self.computed(name, index)
        return self.known[name, index]

    def computed(self, name, index):
        task = self.writers[name]
        claims = self.registers[name].copy_of
        for operand, offset in claims:
            if 0 <= index - offset < self.registers[operand].bytes:
                return self.at(operand, index - offset)
        if task.op == "copy":
            given = b"".join(self.whole(operand) for operand in task.reads if operand not in dict(claims))
        elif task.op in ("map", "reverse", "window"):
            places = {"map": [index], "reverse": [-1 - index], "window": [index, max(0, index - WINDOW)]}[task.op]
            given = bytes(
                self.at(operand, place) for operand in task.reads if self.registers[operand].bytes for place in places
            )
        else:  # as in training, a batch norm's results do not depend on the statistics that it updates
            given = b"".join(map(self.whole, task.reads))
        return crc32(self.salts[task.id] + name.encode() + given, index) % 251
