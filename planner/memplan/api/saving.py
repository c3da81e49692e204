"""Writing plans. Nothing is written that has not been verified as it will be read."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from memplan.formats import Format
from memplan.formats.files import is_same_file, make_folder, refuse_overwriting, write_whole
from memplan.formats.memplan_json.plans import write_graph
from memplan.formats.registry import detect, format_of_output, unwrap
from memplan.model.graph import Graph, Origin
from memplan.model.options import check_path
from memplan.model.plans import Plan
from memplan.model.registry import all_passes, flag_of
from memplan.model.table import TablePlan
from memplan.model.validation import validate_graph
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc
from memplan.util.errors import OutputError, located
from memplan.verifier import check_plan

if TYPE_CHECKING:
    from memplan.gate.config import Config

Saved = TypeVar("Saved", bound=Plan | TablePlan)


def refuse_outputs(
    paths: Sequence[str], inputs: Sequence[str | Path], config: "Config | None" = None, *, is_plan: bool = False
) -> None:
    """Raises if any of them would be written over an input, another of them, or a file of a project's gate."""
    for index, path in enumerate(paths):
        from memplan.gate.protection import refuse_output  # late: without an output, the gate is never needed

        if any(is_same_file(path, other) for other in paths[:index]):
            raise OutputError(f"{path}: another output goes there too; name another file")
        refuse_output(path, inputs, config, is_plan=is_plan)


def write_document(path: Path, data: bytes) -> None:
    make_folder(path.parent)
    write_whole(path, data)


def check_output(path: str | os.PathLike[str], origin: Origin | None, passes: Collection[str] = ()) -> Format:
    """The format that `path` asks for, if a plan of `origin` made with `passes` can be written there in it."""
    refuse_overwriting(output := Path(path), origin)
    if not output.parent.is_dir():
        raise OutputError(f"{output}: the folder {output.parent} does not exist")
    if origin and origin.format_id is None:
        with located(origin.name):
            origin = unwrap(origin)
    wanted = format_of_output(output, origin)
    with _naming(output):
        if wanted.is_written_back:
            _check_same_format(wanted, origin)
        for step in (all_passes()[name] for name in passes):
            if step.changes not in wanted.expresses:
                flag, advice = flag_of(step.name), "leave it out, or write .json"
                raise OutputError(f"{wanted.title} cannot express {flag}: {step.why_unwritable}; {advice}")
        if origin:
            with located(origin.name):
                wanted.check_output(origin, output)
    return wanted


def _check_same_format(wanted: Format, origin: Origin | None) -> None:
    given = detect(origin.data if origin else b"{}")
    if wanted.holds:
        if given is not wanted.holds:
            raise OutputError(
                f"only {wanted.holds.title} can be written as {wanted.title}, and the input is {given.title}; "
                "for a header of offsets, use .h"
            )
        return
    if given is not wanted and wanted.encoding_of and wanted.encoding_of == given.encoding_of:
        raise OutputError(
            f"the input is {given.title}, and is written back only that way. memplan knows just the fields "
            "that bear on memory, so it cannot carry the others into the other encoding"
        )
    if given is not wanted:
        export = f"export a {wanted.suffixes[0]} file with {wanted.exported_by} first and plan that, or "
        advice = f"{export if wanted.exported_by else ''}use .json"
        raise OutputError(f"only {wanted.title} can be written back as such, and the input is {given.title}; {advice}")


def save_graph(graph: Graph, path: str | os.PathLike[str]) -> None:
    check_path("the place to save the graph", path)
    if not (output := Path(path)).name.lower().removesuffix(".gz").endswith(".json"):
        raise OutputError(f"{output}: a graph is written as memplan's JSON, so its name must end in .json or .json.gz")
    refuse_overwriting(output, graph.origin)
    write_whole(output, write_graph(validate_graph(graph)))


def save_plan(plan: Plan, path: str | os.PathLike[str]) -> None:
    """For a plan that may have been changed, or loaded, since it was made."""
    check_path("the place to save the plan", path)
    if faults := check_plan(plan).faults:
        raise OutputError(f"{Path(path)}: the plan is unsafe, so it was not written: {faults[0]}")
    for note in save_verified(plan, path).graph.notes[len(plan.graph.notes) :]:
        warnings.warn(f"{Path(path)}: {note}", stacklevel=4)


def save_verified(plan: Saved, path: str | os.PathLike[str]) -> Saved:
    """Returns the plan, with a note for each thing about the written file that the user must still see to."""
    notes: Sequence[str] = ()
    with paused_gc(), activity(f"writing {path}"), _naming(output := Path(path)):
        if isinstance(plan, Plan):
            wanted = check_output(path, plan.graph.origin, _passes_shown(plan))
            data = wanted.write(plan, output) if wanted.write else None
            if plan.graph.origin and isinstance(data, bytes):
                notes = wanted.review_output(plan.graph.origin, data)
            if wanted.limits_order and plan.runtime.obstacle and not plan.runtime.target:
                notes = [f"The model was written as it is, since {plan.runtime.obstacle}."]
        else:
            write_table = check_output(path, plan.table.origin).write_table
            data = write_table(plan) if write_table else None
        if data is None:
            raise OutputError("a table is written only in the format that it came from")
    write_whole(output, data)
    if notes and isinstance(plan, Plan):
        return replace(plan, graph=replace(plan.graph, notes=(*plan.graph.notes, *notes)))
    return plan


@contextmanager
def _naming(output: Path) -> Iterator[None]:
    try:
        yield
    except OutputError as error:
        raise OutputError(f"{output}: {str(error).removeprefix(f'{output}: ')}") from None


def _passes_shown(plan: Plan) -> list[str]:
    """A pass that was asked for and changed nothing leaves a plan that any format can hold."""
    changed = [record.get("pass") for record in plan.passes if isinstance(record, Mapping) and record.get("changed")]
    return [p.name for p in all_passes().values() if (p.shows_in(plan.graph) if p.shows_in else p.name in changed)]
