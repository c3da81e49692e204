"""Small graphs of concatenations and slices."""

import random
from itertools import accumulate, count


def chain_of(*steps, inputs, outputs=None, **keys):
    """Each step is (reads, result, bytes, further keys of the result). `inputs` has the bytes of each."""
    registers = [{"id": name, "bytes": size} for name, size in inputs.items()]
    registers += [{"id": name, "bytes": size, **more} for _, name, size, more in steps]
    tasks = [
        {"id": f"make_{name}", "reads": reads, "writes": [name], "order_in_graph": rank}
        for rank, (reads, name, _, _) in enumerate(steps)
    ]
    outputs = outputs or [steps[-1][1]]
    return {"inputs": list(inputs), "outputs": outputs, "registers": registers, "tasks": tasks, **keys}


def computed(name, size, *reads, **keys):
    return list(reads), name, size, keys


def copied(name, size, **offsets):
    claims = [{"register": operand, "offset": offset} for operand, offset in offsets.items()]
    return computed(name, size, *offsets, copy_of=claims)


def concatenation(**keys):
    """256 B with copies, and 192 B without."""
    steps = computed("a", 64, "x"), computed("b", 64, "x"), copied("both", 128, a=0, b=64), computed("y", 8, "both")
    return chain_of(*steps, inputs={"x": 64}, **keys)


def strips(count=4, rows=1024, halo=128):
    """One layer, strip by strip. Each strip of the result can take the place of rows that are no longer needed."""
    steps = [computed("image", count * rows, "x")]
    for index in range(count):
        begin, end = max(index * rows - halo, 0), (index + 1) * rows
        steps += [copied(f"in{index}", end - begin, image=-begin), computed(f"out{index}", rows, f"in{index}")]
    whole = copied("result", count * rows, **{f"out{index}": index * rows for index in range(count)})
    return chain_of(*steps, whole, computed("y", 8, "result"), inputs={"x": 8})


def tiny_graph(seed):
    rng, steps, sizes = random.Random(seed), [], {"x": 3}
    for name in "abcde":
        kind, operands = (
            rng.choice(["computed", "slice", "slice", "joined"]),
            rng.sample(list(sizes), min(len(sizes), 2)),
        )
        if kind == "joined" and sum(sizes[operand] for operand in operands) <= 5:
            starts = list(accumulate((sizes[operand] for operand in operands), initial=0))
            steps.append(copied(name, starts[-1], **dict(zip(operands, starts, strict=False))))
        elif kind == "slice":
            begin, end = sorted(rng.sample(range(sizes[operands[0]] + 1), 2))
            steps.append(copied(name, end - begin, **{operands[0]: -begin}))
        else:
            steps.append(computed(name, rng.randint(1, 4), *operands))
        sizes[name] = steps[-1][2]
    return chain_of(*steps, inputs={"x": 3}, outputs=["e", *rng.sample("abcd", rng.randrange(2))])


def least_arena(document):
    """By trying all offsets, for a graph of `chain_of`. Two bytes may meet only if one is a copy of the other."""
    values, held = {}, []
    for register in document["registers"]:
        own = values[register["id"]] = [(register["id"], index) for index in range(register["bytes"])]
        for claim in register.get("copy_of", ()):
            for index, value in enumerate(values[claim["register"]], claim["offset"]):
                if 0 <= index < len(own):
                    own[index] = value
        held.append((len(own), [(step, index, own[index]) for step, index in _held_bytes(document, register)]))
    return next(height for height in count() if _fits(held, height, {}))


def _held_bytes(document, register):
    """Each step with each byte that the register holds then, by the rule in docs/concepts/safety.md."""
    name, size, tasks = register["id"], register["bytes"], document["tasks"]
    born, reads = next((step for step, task in enumerate(tasks) if name in task["writes"]), -1), {}
    for step, (task, result) in enumerate(zip(tasks, document["registers"][-len(tasks) :], strict=True)):
        offsets = [claim["offset"] for claim in result.get("copy_of", ()) if claim["register"] == name]
        if name in task["reads"]:
            is_part = offsets and reads
            reads[step] = (max(-offsets[0], 0), min(result["bytes"] - offsets[0], size)) if is_part else (0, size)
    reads |= {born: (0, size)} | ({len(tasks): (0, size)} if name in document["outputs"] else {})
    for step in range(born, max(reads) + 1):
        ends = [end for reader, span in reads.items() if reader >= step for end in span]
        yield from ((step, index) for index in range(min(ends), max(ends)))


def _fits(held, height, taken):
    if not held:
        return True
    size, cells = held[0]
    for offset in range(height - size + 1):
        own = {(step, offset + index): value for step, index, value in cells}
        if all(taken.get(cell, value) == value for cell, value in own.items()) and _fits(held[1:], height, taken | own):
            return True
    return False
