"""Seeded graph documents whose tasks mean something: `arithmetic` can run them.

Each register names itself under `attrs`, which a clone keeps, so that a copy is still known for what it holds.
"""

import random

SIZES = (4, 8, 8, 8, 16)
ODDS = {"map": 8, "dense": 4, "reverse": 2, "reduce": 1, "window": 1, "view": 2, "random": 1, "batch_norm": 1}
WINDOW = 2  # how far back the op "window" reads


def arithmetic_graph(seed, execution="sequential", tasks=16, **odds):
    """Even seeds are tangles; odd ones have the shape of a training step. `odds` replace those of some ops."""
    maker = GraphMaker(random.Random(seed), ODDS | odds)
    outputs = maker.training(max(2, tasks // 4)) if seed % 2 else maker.tangle(tasks)
    return {
        "execution": execution,
        "alignment": maker.rng.choice([1, 1, 4]),
        "inputs": ["x", "y"],
        "outputs": list(dict.fromkeys(outputs)),
        "registers": list(maker.registers.values()),
        "tasks": maker.tasks,
    }


class GraphMaker:
    def __init__(self, rng, odds):
        self.rng, self.odds, self.registers, self.tasks, self.chain = rng, odds, {}, [], 0
        self.chains = rng.choice([1, 1, 2, 3])
        self.register(8, id="x")
        self.register(8, id="y")
        self.register(8, id="weight", external=True)
        self.register(8, id="state", persistable=True)

    def register(self, size, **keys):
        name = keys.setdefault("id", f"r{len(self.registers)}")
        self.registers[name] = {"shape": [size], "dtype": "uint8", "attrs": {"holds": name}, **keys}
        return name

    def size(self, name):
        return self.registers[name]["shape"][0]

    def task(self, op, kind, reads, writes, **keys):
        rank = len(self.tasks)
        if rank and self.rng.random() < 0.05:
            keys["after"] = [f"t{self.rng.randrange(rank)}"]
        place = {"chain_id": self.chain, "order_in_graph": 2 * rank}
        self.tasks.append({"id": f"t{rank}", "op": op, "kind": kind, "reads": reads, "writes": writes, **place, **keys})

    def step(self, reads):
        """One random operator on `reads`; returns its first result."""
        rng, size = self.rng, self.size(reads[0])
        op = rng.choices(list(self.odds), list(self.odds.values()))[0]
        if op == "map":
            size = max(map(self.size, reads))
            alike = [name for name in reads if self.size(name) == size]
            results = [self.register(size, may_overwrite=alike if rng.random() < 0.7 else [])]
            self.task(op, "elementwise" if alike == reads else "broadcast", reads, results)
        elif op == "view":
            skipped = rng.choice([0, 0, size // 2])
            results = [self.register(size - skipped, view_of=reads[0], view_offset=skipped)]
            if rng.random() < 0.7:
                self.task(op, "injective", reads[:1], results)
        elif op == "window":
            results = [self.register(size, may_overlap=[{"register": reads[0], "min_distance": WINDOW}])]
            self.task(op, rng.choice(["injective", "opaque"]), reads[:1], results)
        elif op in ("reverse", "reduce"):
            results = [self.register(size if op == "reverse" else rng.choice([1, 4]))]
            self.task(op, "injective" if op == "reverse" else "reduction", reads, results)
        else:
            results = [self.register(rng.choice(SIZES)) for _ in range(rng.choice([1, 1, 1, 2]))]
            keys = {"random": {"effects": True}, "batch_norm": {"updates": ["state"]}}.get(op, {})
            self.task(op, rng.choice(["opaque", "elementwise"]) if op == "random" else "opaque", reads, results, **keys)
        return results[0]

    def tangle(self, count):
        rng = self.rng
        while len(self.tasks) < count:
            if rng.random() < 0.2:
                self.chain = rng.randrange(self.chains)
            names = list(self.registers)
            reads = rng.sample(names[-3:] if rng.random() < 0.65 else names, rng.choice([1, 1, 2]))
            if rng.random() < 0.12:
                target = rng.choice(["state", "weight", *names[-4:]])
                self.task("accumulate", "elementwise", reads, [], updates=[target])
            else:
                self.step(reads)
        read = {name for task in self.tasks for name in task["reads"]}
        loose = [name for name in list(self.registers)[4:] if name not in read]
        self.task("dense", "opaque", loose, [last := self.register(4)])
        return [last, *rng.sample(list(self.registers), rng.choice([0, 0, 1]))]

    def training(self, layers):
        rng, kept = self.rng, ["x"]
        for _ in range(2 * layers):
            kept.append(self.step(list(dict.fromkeys([kept[-1], *rng.choice([[], [], ["weight"], kept[-3:][:1]])]))))
        loss = gradient = self.step([kept.pop(), "y"])
        gradients = []
        for activation in reversed(kept):
            if rng.random() < 0.3:
                gradients.append(self.register(8))
                self.task("dense", "opaque", [gradient, activation], gradients[-1:])
            if rng.random() < 0.7:
                reads, gradient = [gradient, activation], self.register(rng.choice(SIZES))
                self.task("dense", "opaque", reads, [gradient])
            elif rng.random() < 0.5:
                gradient = self.step([gradient])
        for name in [*gradients, gradient]:
            self.chain = rng.randrange(self.chains)
            self.task("accumulate", "elementwise", [name], [], updates=[rng.choice(["weight", "state"])])
        return [loss]
