"""A line for each task: its result, that result's bytes, and its operands."""

from memplan.formats import Format
from memplan.formats.memplan_json import read_document


def _read(origin, bindings):
    rows = [line.split() for line in origin.data.decode().splitlines()[1:]]
    registers = [{"id": name, "bytes": int(size)} for name, size, *_ in rows]
    tasks = [{"id": f"make {name}", "reads": reads, "writes": [name]} for name, _, *reads in rows]
    return read_document({"registers": registers, "tasks": tasks}, bindings, origin)


FORMAT = Format(
    id="toy",
    title="a toy model",
    suffixes=(".toy",),
    recognises=lambda data: data.startswith(b"TOY\n"),
    read=_read,
    write=lambda plan, path: " ".join(f"{name}@{spot.offset}" for name, spot in plan.placements.items()).encode(),
    expresses=frozenset(),
    is_written_back=True,
)
