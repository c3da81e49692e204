"""The gate as an assertion, for a project's own tests."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from memplan.compare import wording
from memplan.errors import InputError
from memplan.formats.source import Source
from memplan.gate.judging import Request, judge_plan, plan_of
from memplan.gate.target import Target, parse_tolerance
from memplan.loading import Input, checked_bindings, open_source
from memplan.model.graph import Graph
from memplan.model.options import Capacity, Size, check_path, flag_option
from memplan.model.plans import Plan
from memplan.planning import check_option_names
from memplan.verifier import check_plan

_CHANGES_SHOWN = 10


def assert_memory(
    model: Input | Graph | Plan,
    *,
    baseline: str | os.PathLike[str] | None = None,
    tolerance: Size = 0,
    capacity: Capacity = None,
    update: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    sizes: Mapping[str, Size] | None = None,
    **options: Any,
) -> None:
    """Raise AssertionError where `memplan check` would exit 1, and InputError where it would exit 2.

    `options` are those of `memplan.plan`. With `update` the baseline is written instead of compared.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    update = flag_option("update", update)
    check_option_names(options)
    if baseline is not None:
        check_path("baseline", baseline)
    if baseline is None and (update or capacity in (None, {})):
        raise InputError("give a baseline" if update else "give a baseline or a capacity, or nothing could fail")
    if baseline is None and tolerance:
        warnings.warn("the tolerance is not used: it applies to a baseline, and not to a capacity", stacklevel=2)
    if isinstance(model, Graph | Plan) and (dims or shapes or sizes or (options and isinstance(model, Plan))):
        raise InputError("a Graph is sized already, and a Plan is planned too; give those options where it is made")
    target = Target(
        path=os.fspath(model) if isinstance(model, str | os.PathLike) else "the model",
        baseline=None if baseline is None else Path(baseline),
        bindings=checked_bindings(dims, shapes, sizes),
        options={name: value for name, value in options.items() if value is not None},
        capacity=capacity,
        tolerance=parse_tolerance(tolerance),
    )
    if isinstance(model, Plan):
        plan, faults = model, check_plan(model).faults
    else:
        source = Source(None, model) if isinstance(model, Graph) else open_source(model, dims, shapes, sizes)
        plan, faults = plan_of(source, target)
    result = judge_plan(target, plan, faults, Request(update=update))
    if result.error is not None:
        raise InputError(result.error.replace("--update", "update=True"))
    if result.failures:
        changes = result.comparison.changes[:_CHANGES_SHOWN] if result.comparison else ()
        rows = (f"{wording.signed(c.delta):>14} B  {wording.kind_text(c)} {c.buffer.name!r}" for c in changes)
        raise AssertionError("\n".join([f"{target.label} fails its memory check.", *result.messages, *rows]))
