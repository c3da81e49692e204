"""Graphs that the tests of `report` and `explain` share."""

import json

AWKWARD_NAMES = [
    "</script><script>document.title='run'</script>",
    "<!--<script>",
    "say \"hi\" and 'bye'",
    "conv:0",
    "backslash\\",
    "bell\x07 escape\x1b[2J newline\n null\x00 \ufffe",
    "long" * 5000,
    "卷积层/输出",
    "<lambda>",
    "&amp; \\N \\n",
    "{{ 7 * 7 }}",
    "__proto__",
]


def line_of_tasks(sizes, names=None, **more):
    """Each task reads the register before, and writes the next."""
    names = names or [f"r{index}" for index in range(len(sizes))]
    return {
        "registers": [{"id": name, "bytes": size} for name, size in zip(names, sizes, strict=True)],
        "tasks": [{"id": f"t{i}", "reads": names[:i][-1:], "writes": [name]} for i, name in enumerate(names)],
        **more,
    }


def awkward_graph():
    graph = line_of_tasks([64] * len(AWKWARD_NAMES), AWKWARD_NAMES, execution="pipelined")
    for register, task in zip(graph["registers"], graph["tasks"], strict=True):
        register["memory"] = AWKWARD_NAMES[0]
        task.update(id=register["id"], op=register["id"], layer=register["id"])
    return graph


def saved(folder, graph, name="graph.json"):
    (folder / name).write_text(json.dumps(graph))
    return folder / name
