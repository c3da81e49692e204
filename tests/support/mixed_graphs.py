"""Seeded graphs that mix every feature that bears on safety, and options that mix every pass.

A graph has no race of its own, so `arithmetic` gives it one result in every allowed order.
"""

import random
from itertools import accumulate, combinations, pairwise

from allowed_orders import unrolled_waits
from arithmetic_graphs import ODDS, WINDOW, GraphMaker
from random_graphs import EXECUTIONS


def mixed_graph(seed, copies=False):
    """With `copies` it also has concatenations, splits and slices, mostly where they can be used."""
    rng = random.Random(seed)
    odds = ODDS | {"window": rng.choice([1, 8]), "map": rng.choice([4, 8, 16])}
    maker = (_CopyingMaker if copies else _FillingMaker)(rng, odds)
    shapes = [(maker.training, 2), (maker.tangle, rng.randint(4, 12)), *[(maker.skips, 2)] * 2]
    shape, length = rng.choice([*shapes[:3], shapes[1], *[(maker.strips, 2)] * 2] if copies else shapes)
    outputs = shape(length)
    graph = {
        "execution": "sequential" if copies and rng.random() < 0.9 else rng.choice(EXECUTIONS),
        "alignment": rng.choice([1, 1, 4, 8]),
        "inputs": ["x", "y"],
        "outputs": list(dict.fromkeys(outputs)),
        "registers": list(maker.registers.values()),
        "tasks": maker.tasks,
    }
    _vary_registers(graph, maker, rng)
    if rng.random() < (0.04 if copies else 0.15):
        for index, task in enumerate(maker.tasks):
            task["chain_id"] = 3 * index // len(maker.tasks)
        graph["exclusive_chains"] = [rng.choice([[0, 1], [0, 2], [0, 1, 2]])]
    _order_fillers(graph, maker)
    return graph


def mixed_options(seed, graph):
    """All but the capacity. Half of the seeds have every pass that the graph allows."""
    rng = random.Random(f"options {seed}")
    passes = ["reorder", "overlap", "across_chains", "fuse", "recompute"]
    if graph["execution"] == "pipelined" and any("max_register_num" in register for register in graph["registers"]):
        passes.append("buffers")
    share = rng.choice([1, 0.5])
    return {
        "mode": rng.choice(["offsets", "offsets", "offsets", "blocks"]),
        "keep_inputs": rng.random() < 0.15,
        "inplace": rng.random() < 0.9,
        **{name: True for name in passes if rng.random() < share},
    }


class _FillingMaker(GraphMaker):
    pin_pitch = 32  # no register is larger

    def span(self, name):
        """Its root, and the bytes of that which it covers."""
        register = self.registers[name]
        root, covered = self.span(register["view_of"]) if "view_of" in register else (name, range(self.size(name)))
        return root, covered[register.get("view_offset", 0) :][: self.size(name)]

    def step(self, reads):
        rng = self.rng
        if rng.random() < 0.3:
            reads = list(dict.fromkeys([*reads, rng.choice(["state", "weight", *self.registers])]))
        if rng.random() < 0.25:
            read_before = [name for task in self.tasks[-4:] for name in task["reads"]]
            self.fill(rng.choice([*read_before, "state", rng.choice(list(self.registers))]))
        result = super().step(reads)
        if self.tasks and self.tasks[-1]["op"] == "map" and "may_overwrite" in self.registers[result]:
            if rng.random() < 0.2:  # a smaller operand is named too, and must be passed over
                self.registers[result]["may_overwrite"] = list(self.tasks[-1]["reads"])
            self.tasks[-1]["cost"] = rng.choice([1, 1, 5])
        return result

    def skips(self, count):
        """Cheap results that are needed before and after a costly stretch, and fills of what they were made from.

        Recomputation and fusion both gain by making those results twice.
        """
        rng = self.rng
        sources = [self.step(["x"]) if rng.random() < 0.4 else rng.choice(["state", "y"]) for _ in range(count)]
        kept = []
        for source in sources:
            kept.append(self.register(rng.choice([8, 16])))
            self.task("reverse", "injective", [source], kept[-1:], cost=1)
        ends = [self.step([name]) for name in kept if rng.random() < 0.6]
        self.task("dense", "opaque", ends[-1:], [wide := self.register(rng.choice([16, 24]))], cost=50)
        if rng.random() < 0.4:
            claim = {"register": wide, "min_distance": WINDOW}
            self.task("window", "opaque", [wide], [self.register(self.size(wide), may_overlap=[claim])], cost=50)
        for name in rng.sample(kept + sources, 2 * count):
            self.chain = rng.randrange(self.chains)
            if name in kept:
                ends.append(self.register(rng.choice([1, 4])))
                self.task("reduce", "reduction", [name, *ends[-2:-1][: rng.randrange(2)]], ends[-1:])
            elif rng.random() < 0.7:
                self.fill(name)
        self.task("dense", "opaque", list(dict.fromkeys([*ends, rng.choice(sources)])), [last := self.register(4)])
        return [last]

    def fill(self, base):
        rng, size = self.rng, self.size(base)
        part = max(size // rng.choice([1, 2, 2, 4]), 1)
        view = self.register(part, view_of=base, view_offset=rng.randrange(0, size - part + 1, part))
        sources = [name for name in list(self.registers)[-6:] if not self.meet(name, view)]
        reads = rng.sample(sources, min(len(sources), rng.choice([0, 1, 1])))
        self.task("fill", rng.choice(["opaque", "elementwise", "injective"]), reads, [view])

    def meet(self, one, other):
        (root, covered), (other_root, other_covered) = self.span(one), self.span(other)
        return root == other_root and not set(covered).isdisjoint(other_covered)


class _CopyingMaker(_FillingMaker):
    pin_pitch = 256

    def __init__(self, rng, odds):
        super().__init__(rng, odds)
        self.chains = rng.choice([1, 1, 1, self.chains])
        self.fills = rng.random() < 0.25

    def step(self, reads):
        rng = self.rng
        if rng.random() < 0.45:
            return super().step(reads) if self.fills else GraphMaker.step(self, reads)
        if rng.random() < 0.5 and self.size(reads[0]) <= 32:
            near = [name for name in list(self.registers)[-5:] if self.size(name) <= 32]
            return self.concatenate([*reads, *rng.choices(near or reads, k=rng.choice([0, 1, 1, 2]))])
        size, unit = self.size(reads[0]), rng.choice([1, 4, 4, 8])
        cuts = sorted({0, size, *(rng.randrange(0, size, unit) for _ in range(2))})
        runs = list(pairwise(cuts)) if rng.random() < 0.4 else [sorted(rng.sample(cuts, 2))]
        return rng.choice(self.cut(reads[0], runs))

    def concatenate(self, operands):
        """Sometimes an operand is no plain copy, and sometimes the result may also overwrite one."""
        rng, starts = self.rng, list(accumulate(map(self.size, operands), initial=0))
        computed = rng.choice(operands) if rng.random() < 0.1 else None
        claims = [{"register": name, "offset": at} for name, at in zip(operands, starts, strict=False)]
        result = self.register(starts[-1], copy_of=[claim for claim in claims if claim["register"] != computed])
        if len(operands) == 1 and not computed and rng.random() < 0.5:
            self.registers[result]["may_overwrite"] = operands
        self.task("copy", rng.choice(["opaque", "injective"]), operands, [result])
        return result

    def cut(self, source, runs):
        results = [self.register(end - begin, copy_of=[{"register": source, "offset": -begin}]) for begin, end in runs]
        if len(runs) == 1 and self.rng.random() < 0.15:  # it copies first to last, so it may lie below its source
            self.registers[results[0]]["may_overlap"] = [{"register": source, "min_distance": 0}]
        self.task("copy", self.rng.choice(["opaque", "injective"]), [source], results)
        return results

    def strips(self, count):
        """As in a tiled model: slices that share rows, a few operators on each, and a concatenation of the results."""
        rng, whole = self.rng, "x"
        for _ in range(rng.randint(1, count)):
            if whole == "x" or rng.random() < 0.5:
                self.task("dense", "opaque", [whole], [whole := self.register(rng.choice([16, 22, 24, 32]))])
            size, rows, halo, done = self.size(whole), rng.choice([4, 6, 8, 8]), rng.choice([0, 0, 2, 4]), []
            for begin in list(range(0, size, rows))[:: rng.choice([1, 1, -1])][:5]:
                [strip] = self.cut(whole, [(max(begin - halo, 0), min(begin + rows, size))])
                for _ in range(rng.choice([0, 1, 1, 2])):
                    strip = GraphMaker.step(self, [strip])
                done.append(strip)
            whole = self.concatenate(done)
        return [whole if rng.random() < 0.5 else self.step([whole])]


def _vary_registers(graph, maker, rng):
    changed = {maker.span(name)[0] for task in maker.tasks for name in _changed_by(task)}
    roots = [register for register in graph["registers"] if "view_of" not in register and "external" not in register]
    memories = rng.choice([["default"], ["default"], ["default", "default", "sram"]])
    for register in roots:
        register["memory"] = rng.choice(memories)
        if rng.random() < 0.04:
            register["enable_mem_sharing"] = False
        # An input that tasks change lasts from one iteration to the next here, as state does.
        if "persistable" not in register and not (register["id"] in graph["inputs"] and register["id"] in changed):
            register.update(rng.choices([{}, {"register_num": 2}, {"max_register_num": 3}], [80, 5, 15])[0])
    single = [register for register in roots if not {"register_num", "max_register_num"} & register.keys()]
    for place, register in enumerate(rng.sample(single, min(len(single), rng.choice([0, 0, 0, 1, 2])))):
        pin = {"pinned_offset": maker.pin_pitch * place}
        register.update(rng.choice([pin, pin, {"alignment": 16}]))


def _changed_by(task):
    return [*task.get("updates", []), *(task["writes"] if task["op"] == "fill" else [])]


def _order_fillers(graph, maker):
    """Adds a wait only where no path has one, so that many orders rest on paths that a pass could break."""
    pairs = [pair for pair in combinations(maker.tasks, 2) if _conflict(maker, *pair) or _conflict(maker, *pair[::-1])]
    behind = _ancestors(graph) if pairs else {}
    for one, other in sorted(pairs, key=lambda pair: pair[1]["order_in_graph"] - pair[0]["order_in_graph"]):
        if (other["id"], 0) not in behind[one["id"], 1]:
            # A register orders both ways: its writer also waits for its reader of the iteration before.
            token = maker.register(0)
            graph["registers"].append(maker.registers[token])
            one["writes"], other["reads"] = [*one["writes"], token], [*other["reads"], token]
        elif (one["id"], 0) not in behind[other["id"], 0]:
            other["after"] = [*other.get("after", []), one["id"]]
        else:
            continue
        behind = _ancestors(graph)


def _conflict(maker, filler, user):
    used = [*user["reads"], *_changed_by(user)]
    return filler["op"] == "fill" and any(maker.meet(filler["writes"][0], name) for name in used)


def _ancestors(graph):
    behind = {}
    for step, earlier in unrolled_waits(graph).items():
        behind[step] = earlier.union(*(behind[other] for other in earlier))
    return behind
