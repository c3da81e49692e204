"""Bytes to graphs, and plans to bytes. Each format declares itself here, and has a line in registry.py."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.model.registry import ALL_CHANGES
from memplan.model.source import Bindings, Source
from memplan.model.table import TablePlan
from memplan.util.large_files import Spliced


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Format:
    """How one kind of file is recognised, read and written."""

    id: str
    title: str  # for messages, such as "an ONNX model"
    suffixes: tuple[str, ...]  # the first asks for this format in an output's name
    other_output_suffixes: tuple[str, ...] = ()  # these ask for it too
    recognises: Callable[[bytes], bool] = lambda data: False
    is_guessed: bool = False  # it has no signature, so files that only look like it are refused first
    is_model: Callable[[bytes], bool] = lambda data: True  # false for a file that `init` should pass over
    read: Callable[[Origin, Bindings], Source] | None = None
    write: Callable[[Plan, Path], bytes | Spliced] | None = None
    write_table: Callable[[TablePlan], bytes] | None = None
    expresses: frozenset[str] = ALL_CHANGES  # what a pass may change, if its result is to be written
    holds_whole_plan: bool = False
    is_written_back: bool = False  # it is written only by editing the file that the plan came from
    exported_by: str | None = None  # the tool that makes such a file of another model
    limits_order: bool = False  # it takes only an order that its framework needs no more memory for
    encoding_of: str | None = None  # formats that agree in this hold the same content
    check_output: Callable[[Origin, Path], None] = lambda origin, path: None  # before planning starts
    review_output: Callable[[Origin, bytes], Sequence[str]] = lambda origin, written: ()  # what is left to the user
    holds: "Format | None" = None  # of the model inside, if this format only wraps one
    unwrap: Callable[[Origin], Origin] | None = None
    keeps_weights_in: Callable[[Path, Path], bool] = lambda model, file: False


def original_of(plan: Plan) -> Origin:
    """For a format that is written back, whose plans always come from a file."""
    assert plan.graph.origin is not None
    return plan.graph.origin
