"""The rules of docs/concepts/safety.md applied to a plan file by brute force: all edges, all pairs, three iterations.

It shares no code with memplan, and takes none of the verifier's shortcuts.
"""

from collections import defaultdict
from functools import cached_property
from itertools import combinations, pairwise, permutations, product

import networkx as nx

ITERATIONS = 3


class Oracle:
    def __init__(self, plan):
        self.plan = plan
        self.tasks = sorted(plan["tasks"], key=lambda task: task["order_in_graph"])
        self.rank = {task["id"]: index for index, task in enumerate(self.tasks)}
        self.chain = {task["id"]: task["chain_id"] for task in self.tasks}
        self.registers = {register["id"]: register for register in plan["registers"]}
        self.writer = {name: task["id"] for task in self.tasks for name in task.get("writes", [])}
        self.pipelined = plan["execution"] == "pipelined"
        self.iterations = range(ITERATIONS if self.pipelined else 1)
        self.touched_by = defaultdict(set)
        for task, key in product(self.tasks, ("reads", "writes", "updates")):
            for base in (base for used in task.get(key, []) for base in self.bases(used)):
                self.touched_by[base, key].add(task["id"])

    @cached_property
    def graph(self):
        graph = nx.DiGraph()
        graph.add_nodes_from((task, i) for task in self.rank for i in self.iterations)
        for source, target, lag in self.edges():
            graph.add_edges_from(
                ((source, i), (target, i + lag)) for i in self.iterations[: max(len(self.iterations) - lag, 0)]
            )
        return graph

    def bases(self, name):
        base = self.registers[name].get("view_of")
        return [name, *(self.bases(base) if base else [])]

    def users(self, name, keys=("reads", "writes", "updates")):
        return sorted({task for key in keys for task in self.touched_by[name, key]}, key=self.rank.get)

    def edges(self):
        for name, writer in self.writer.items():
            copies = max(self.registers[base].get("register_num", 1) for base in (name, self.bases(name)[-1]))
            for user in set(self.users(name)) - {writer}:
                yield writer, user, 0
                yield user, writer, copies
        for name in self.roots():
            for updater in self.users(name, ["updates"]):
                for user in set(self.users(name)) - {updater}:
                    first, second = sorted([updater, user], key=self.rank.get)
                    yield first, second, 0
                    yield second, first, 1
        for task in self.tasks:
            yield task["id"], task["id"], 1
            yield from ((other, task["id"], 0) for other in task.get("after", []))
        if self.plan["execution"] == "sequential":
            for chain in set(self.chain.values()):
                members = [task for task in self.rank if self.chain[task] == chain]
                yield from ((one, other, 0) for one, other in pairwise(members))
        yield from ((ctrl["from"], ctrl["to"], ctrl["lag"]) for ctrl in self.plan.get("ctrl_registers", []))

    def roots(self):
        return [name for name, register in self.registers.items() if "view_of" not in register]

    def span(self, name):
        register, unit = self.registers[name], self.plan["alignment"]
        size = -(-register["bytes"] // unit) * unit * register.get("register_num", 1)
        return register["offset"], register["offset"] + size

    def overlap(self, one, other):
        memories = {self.registers[name].get("memory", "default") for name in (one, other)}
        (a, b), (c, d) = self.span(one), self.span(other)
        return len(memories) == 1 and max(a, c) < min(b, d)

    def outlives(self, name):
        kept = self.plan["outputs"] + (self.plan["inputs"] if self.plan["options"]["keep_inputs"] else [])
        return any(name in self.bases(output) for output in kept)

    def is_private(self, name):
        register = self.registers[name]
        return (
            register.get("persistable")
            or not register.get("enable_mem_sharing", True)
            or register.get("register_num", 1) > 1
            or register.get("type") == "other"
            or (self.pipelined and (name in self.plan["inputs"] or self.outlives(name)))
        )

    def take_turns(self, one, other):
        chains = [{self.chain[user] for user in self.users(name)} for name in (one, other)]
        confined = all(name in self.writer and not self.outlives(name) for name in (one, other))
        both = chains[0] | chains[1]
        promised = any(both <= set(group) for group in self.plan.get("exclusive_chains", []))
        return confined and len(chains[0]) == len(chains[1]) == 1 and len(both) == 2 and promised

    def is_done_before(self, old, i, new, j):
        if new not in self.writer or self.outlives(old):
            return False
        birth = (self.writer[new], j)
        source = self.registers[new].get("overwrites")
        in_place = source and self.bases(source)[-1] == old and self.span(old) == self.span(new)
        in_place = in_place or self.starts_far_enough_below(new, old)
        return all(
            in_place if (user, i) == birth else nx.has_path(self.graph, (user, i), birth) for user in self.users(old)
        )

    def starts_far_enough_below(self, new, old):
        task = self.tasks[self.rank[self.writer[new]]]
        uses = {
            (key, name)
            for key in ("reads", "writes", "updates")
            for name in task.get(key, [])
            if old in self.bases(name)
        }
        claims = [c for c in self.registers[new].get("may_overlap", []) if uses == {("reads", c["register"])}]
        return bool(claims) and all(
            self.registers[new]["offset"] + claim["min_distance"] <= self.address(claim["register"]) for claim in claims
        )

    def address(self, name):
        *views, root = (self.registers[base] for base in self.bases(name))
        return root["offset"] + sum(view.get("view_offset", 0) for view in views)

    def is_safe(self):
        placed = [name for name in self.roots() if not self.registers[name].get("external")]
        for one, other in combinations(placed, 2):
            if not self.overlap(one, other):
                continue
            if self.is_private(one) or self.is_private(other):
                return False
            if not self.take_turns(one, other) and not self.always_apart(one, other):
                return False
        return nx.is_directed_acyclic_graph(self.graph)

    def always_apart(self, one, other):
        return all(
            any(self.is_done_before(*old, *new) for old, new in permutations([(one, i), (other, j)]))
            for i in self.iterations
            for j in self.iterations
        )


def is_safe(plan):
    return Oracle(plan).is_safe()
