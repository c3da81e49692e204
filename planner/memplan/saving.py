"""Writing plans. Nothing is written that has not been verified as it will be read."""

import os
from pathlib import Path

from memplan.bulk import paused_gc
from memplan.errors import OutputError, located
from memplan.export import write_csv
from memplan.formats import c_header, interval_csv, plan_json, sources, tflite
from memplan.formats.files import refuse_overwriting, text_start, write_whole
from memplan.formats.source import Bindings
from memplan.formats.sources import CSV, JSON, ONEFLOW_BINARY, ONEFLOW_TEXT, TFLITE
from memplan.loading import check_source
from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.model.table import TablePlan
from memplan.verifier import check_plan

C_HEADER = "a C header"
_FORMATS = {".json": JSON, ".csv": CSV, ".h": C_HEADER, ".tflite": TFLITE, ".txt": ONEFLOW_TEXT, ".pb": ONEFLOW_BINARY}


def output_format(path: str | os.PathLike[str], origin: Origin | None) -> str:
    """The format that `path` asks for, if a plan of `origin` can be written there in it."""
    target = Path(path)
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
    if faults := check_plan(plan).faults:
        raise OutputError(f"{Path(path)}: the plan is unsafe, so it was not written: {faults[0]}")
    save_verified(plan, path)


def save_verified(plan: Plan | TablePlan, path: str | os.PathLike[str]) -> None:
    with paused_gc():
        try:
            data = _table_bytes(plan, path) if isinstance(plan, TablePlan) else _plan_bytes(plan, path)
        except OutputError as error:
            raise OutputError(f"{Path(path)}: {str(error).removeprefix(f'{Path(path)}: ')}") from None
    write_whole(Path(path), data)


def _table_bytes(plan: TablePlan, path: str | os.PathLike[str]) -> bytes:
    origin = plan.table.origin
    if origin is None or output_format(path, origin) != CSV:
        raise OutputError("a table is written only as the CSV that it came from")
    return interval_csv.write_offsets(origin.data, plan.offsets.tolist())


def _plan_bytes(plan: Plan, path: str | os.PathLike[str]) -> bytes:
    origin = plan.graph.origin
    wanted = output_format(path, origin)
    if wanted == C_HEADER:
        return c_header.write_header(plan, Path(path).name.split(".")[0])
    if wanted == CSV and (origin is None or sources.detect(origin.data) != CSV):
        return write_csv(plan)
    if wanted == JSON or origin is None:
        return plan_json.write_plan(plan)
    if wanted == TFLITE:
        return tflite.write(plan, origin.data)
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
