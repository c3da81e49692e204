"""Writing plans. Nothing is written that has not been verified as it will be read."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from memplan.bulk import paused_gc
from memplan.errors import OutputError, located
from memplan.export import write_csv
from memplan.formats import c_header, interval_csv, plan_json, sources
from memplan.formats.files import refuse_overwriting, text_start, write_whole
from memplan.formats.source import Bindings
from memplan.formats.sources import CSV, JSON, ONEFLOW_BINARY, ONEFLOW_TEXT, ONNX, TFLITE
from memplan.loading import check_source
from memplan.model.graph import Origin
from memplan.model.options import check_path
from memplan.model.plans import Plan
from memplan.model.table import TablePlan
from memplan.planning import plan as make_plan
from memplan.verifier import check_plan

C_HEADER = "a C header"
_FORMATS = {
    ".json": JSON,
    ".csv": CSV,
    ".h": C_HEADER,
    ".tflite": TFLITE,
    ".onnx": ONNX,
    ".txt": ONEFLOW_TEXT,
    ".pb": ONEFLOW_BINARY,
}
_FRAMEWORKS = (TFLITE, ONNX, ONEFLOW_TEXT, ONEFLOW_BINARY)
# For each pass, the formats that cannot hold its result, and why.
_BEYOND = {
    "fuse": (_FRAMEWORKS, "a fusion is a new kernel, which its runtime does not have"),
    "recompute": (_FRAMEWORKS, "clones are new operators, and memplan adds none to a framework's file"),
    "buffers": ((TFLITE, ONNX), "it has one copy of each tensor"),
}


def output_format(path: str | os.PathLike[str], origin: Origin | None, passes: Collection[str] = ()) -> str:
    """The format that `path` asks for, if a plan of `origin` made with `passes` can be written there in it."""
    target = Path(path)
    wanted = _format_of(target, origin)
    for name, (formats, reason) in _BEYOND.items():
        if name in passes and wanted in formats:
            raise OutputError(f"{target}: {wanted} cannot express --{name}: {reason}; leave it out, or write .json")
    if wanted == ONNX and origin:
        from memplan.formats.onnx.writing import check_external_data

        with _naming(target), located(origin.name):
            check_external_data(origin, target)
    return wanted


def _format_of(target: Path, origin: Origin | None) -> str:
    refuse_overwriting(target, origin)
    if not target.parent.is_dir():
        raise OutputError(f"{target}: the folder {target.parent} does not exist")
    wanted = _FORMATS.get(Path(target.name.lower().removesuffix(".gz")).suffix)
    if wanted is None:
        raise OutputError(f"{target}: the suffix picks the format, and must be one of {', '.join(_FORMATS)}")
    given = sources.detect(origin.data) if origin else JSON
    if wanted in (JSON, CSV, C_HEADER, given):
        return wanted
    if {wanted, given} == {ONEFLOW_TEXT, ONEFLOW_BINARY}:
        raise OutputError(
            f"{target}: the input is {given}, and is written back only that way. memplan knows just the fields "
            "that bear on memory, so it cannot carry the others into the other encoding"
        )
    raise OutputError(f"{target}: only {wanted} can be written back as such, and the input is {given}; use .json")


def save_plan(plan: Plan, path: str | os.PathLike[str]) -> None:
    """For a plan that may have been changed, or loaded, since it was made."""
    check_path("the place to save the plan", path)
    if faults := check_plan(plan).faults:
        raise OutputError(f"{Path(path)}: the plan is unsafe, so it was not written: {faults[0]}")
    save_verified(plan, path)


def save_verified(plan: Plan | TablePlan, path: str | os.PathLike[str]) -> None:
    with paused_gc(), _naming(Path(path)):
        data = _table_bytes(plan, path) if isinstance(plan, TablePlan) else _plan_bytes(plan, path)
    write_whole(Path(path), data)


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    try:
        yield
    except OutputError as error:
        raise OutputError(f"{target}: {str(error).removeprefix(f'{target}: ')}") from None


def _passes_shown(plan: Plan) -> set[str]:
    """A pass that was asked for and changed nothing leaves a plan that any format can hold."""
    graph = plan.graph
    shown = {
        "fuse": any(task.members for task in graph.tasks),
        "recompute": any(task.clone_of is not None for task in graph.tasks),
        "buffers": any(register.register_num > 1 for register in graph.registers),
    }
    return {name for name, found in shown.items() if found}


def _table_bytes(plan: TablePlan, path: str | os.PathLike[str]) -> bytes:
    origin = plan.table.origin
    if origin is None or output_format(path, origin) != CSV:
        raise OutputError("a table is written only as the CSV that it came from")
    return interval_csv.write_offsets(origin.data, plan.offsets.tolist())


def _plan_bytes(plan: Plan, path: str | os.PathLike[str]) -> bytes:
    origin = plan.graph.origin
    wanted = output_format(path, origin, _passes_shown(plan))
    if wanted == C_HEADER:
        return c_header.write_header(plan, Path(path).name.split(".")[0])
    if wanted == CSV and (origin is None or sources.detect(origin.data) != CSV):
        return write_csv(plan)
    if wanted == JSON or origin is None:
        return plan_json.write_plan(plan)
    if wanted == TFLITE:
        from memplan.formats.tflite import writing as tflite

        return tflite.write_back(plan, origin.data, make_plan)
    if wanted == ONNX:
        from memplan.formats.onnx.writing import write_back

        return write_back(plan.graph, origin.data)
    if wanted == CSV:
        return interval_csv.write_offsets(origin.data, [plan.placements[r.id].offset for r in plan.graph.registers])
    from memplan.formats.oneflow import document, writing

    start = text_start(origin.data) if wanted == ONEFLOW_TEXT else None
    with located(origin.name):
        data = writing.write_back(plan, document.parse_plan(origin.data, start))
    # Regsts that may not share stay where they were, so a fault among them is still there.
    if faults := check_source(sources.parse_source(Origin(os.fspath(path), None, data), Bindings())).faults:
        raise OutputError(f"the Plan would be unsafe, so it was not written: {faults[0]}")
    return data
