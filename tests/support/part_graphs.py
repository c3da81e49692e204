"""Small graphs of concatenations and slices."""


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
