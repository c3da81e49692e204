"""Valid graph documents with every feature that bears on safety."""

import random

EXECUTIONS = ["sequential", "dataflow", "pipelined"]


def random_graph(seed, execution, tasks=12):
    rng = random.Random(seed)
    chains = rng.choice([1, 1, 2, 3])
    memories = rng.choice([["default"], ["default"], ["default", "default", "sram"]])
    registers = [
        {"id": "in0", "bytes": 8},
        {"id": "in1", "bytes": rng.choice([4, 8])},
        {"id": "weight", "bytes": 16, "external": True},
        {"id": "state", "bytes": 8, "persistable": True},
    ]
    steps = []
    for index in range(tasks):
        recent = registers[-5:] if rng.random() < 0.8 else registers
        reads = rng.sample(recent, rng.randint(0, 2))
        results = [_result(rng, f"r{index}_{k}", reads, memories) for k in range(rng.choice([0, 1, 1, 1, 2]))]
        task = {
            "id": f"t{index}",
            "reads": [register["id"] for register in reads],
            "writes": [register["id"] for register in results],
            "chain_id": rng.randrange(chains),
            "order_in_graph": 3 * index - 5,
        }
        if rng.random() < 0.15:
            task["updates"] = [rng.choice(registers)["id"]]
        if index and rng.random() < 0.15:
            task["after"] = [f"t{rng.randrange(index)}"]
        registers += results
        steps.append(task)
    graph = {
        "execution": execution,
        "alignment": rng.choice([1, 1, 4]),
        "inputs": ["in0", "in1"],
        "outputs": [register["id"] for register in rng.sample(registers, 2)],
        "registers": registers,
        "tasks": steps,
    }
    if rng.random() < 0.2:
        _make_exclusive(graph)
    elif rng.random() < 0.2:
        rng.choice([r for r in registers if "view_of" not in r])["pinned_offset"] = rng.choice([0, 16])
    rng.shuffle(steps)
    return graph


def _result(rng, name, reads, memories):
    if reads and rng.random() < 0.2:
        base = rng.choice(reads)
        skipped = rng.choice([0, 0, base["bytes"] // 2])
        return {"id": name, "bytes": base["bytes"] - skipped, "view_of": base["id"], "view_offset": skipped}
    register = {"id": name, "bytes": rng.choice([0, 3, 4, 8, 8, 8, 12]), "memory": rng.choice(memories)}
    if rng.random() < 0.5:
        register["may_overwrite"] = [read["id"] for read in reads]
    rare = [("register_num", 2), ("enable_mem_sharing", False), ("type", "other"), ("alignment", 8)]
    register.update(pair for pair in rare if rng.random() < 0.05)
    if "register_num" in register and register["bytes"] % 8:
        register.pop("alignment", None)  # the second copy would miss it
    return register


def _make_exclusive(graph):
    """Consecutive stretches of tasks become the chains, so that they can run one after the other."""
    for index, task in enumerate(graph["tasks"]):
        task["chain_id"] = 4 * index // len(graph["tasks"])
    graph["exclusive_chains"] = [[0, 1, 3]]


def with_overlaps(graph, seed):
    """Most results may overlap what their writer reads, or now and then a register that it does not."""
    rng = random.Random(seed)
    registers = {register["id"]: register for register in graph["registers"]}
    for task in graph["tasks"]:
        for name in task["writes"]:
            sources = [*task["reads"], *(["in0"] if rng.random() < 0.1 else [])]
            claims = [{"register": source, "min_distance": rng.choice([0, 0, 1, 2, 4, 5])} for source in sources]
            registers[name]["may_overlap"] = [claim for claim in claims if rng.random() < 0.85]
    return graph
