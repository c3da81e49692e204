"""A plan: a graph, and where its registers lie."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from memplan.model.columns import Columnar, Columns, Held, columns_of
from memplan.model.graph import DEFAULT_MEMORY, Graph, register_columns, task_columns
from memplan.model.options import Options
from memplan.model.registry import imported_late
from memplan.util.bulk import Bools, Ints, exact_ints, paused_gc
from memplan.util.errors import counted, quoted
from memplan.util.units import size_text

NOT_SHARED = -1
CTRL_REASONS = ("memory", "schedule")
STATUSES = ("fits", "unknown", "infeasible")


class Placement(NamedTuple):
    offset: int  # bytes from the start of its memory's arena
    mem_shared_id: int = NOT_SHARED
    overwrites: str | None = None


class PlacementColumns(Held):
    """The placements of a graph's registers, by row. Offsets and blocks mean nothing where `is_placed` is false."""

    def __init__(self, ids: Sequence[str], is_placed: Bools, offset: Ints, block: Ints, overwrites: Mapping[int, str]):
        self.ids, self.is_placed, self.offset, self.block, self.overwrites = ids, is_placed, offset, block, overwrites
        self.by_id: dict[str, Placement] | None = None

    def objects(self) -> dict[str, Placement]:
        if self.by_id is None:
            sources = map(self.overwrites.get, range(len(self.ids)))
            spots = map(Placement, self.offset.tolist(), self.block.tolist(), sources)
            with paused_gc():
                self.by_id = dict(compress(zip(self.ids, spots, strict=True), self.is_placed.tolist()))
        return self.by_id


class CtrlRegister(NamedTuple):
    """Task `target`, in iteration i + `lag`, waits until task `source` has finished iteration i."""

    source: str
    target: str
    lag: int
    reason: str = "memory"


_ARENA_ALIGNMENT = 16  # of TFLite Micro


class Memory(NamedTuple):
    bytes: int
    alignment: int  # what the arena's own address must be a multiple of


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """What the runtime that will run a plan really needs for it."""

    target: str | None = None
    total_bytes: int = 0
    original_total_bytes: int | None = None  # for the input as it stands, if the runtime can run that
    original_plan: str | None = None  # completes "it needs that ...", unless no plan of ours could change it
    # Only on a target of TFLite Micro. The head includes the kernels' scratch.
    head_bytes: int | None = None
    tail_bytes: int | None = None
    original_head_bytes: int | None = None
    original_tail_bytes: int | None = None
    planned_total_bytes: int | None = None  # for the input once memplan has planned and written it
    resident_bytes: int | None = None  # where the total is a process's peak: the weights and inputs in it
    weight_bytes: Mapping[str, int] = field(default_factory=dict)  # by memory: the weights' part of that
    file_order_bytes: int | None = None  # the total if onnxruntime is told to run the input's nodes as they stand
    node_order: tuple[int, ...] | None = None  # for an ONNX file, if not that of the tasks; empty keeps the file's
    extra_bytes: Mapping[str, int] = field(default_factory=dict)  # by memory: what it needs beyond the plan's arena
    bounds_total: bool = False  # one capacity for every memory bounds their sum, and not each of them
    placed_by: str = "memplan"  # or "the runtime", or "the file"
    obstacle: str | None = None  # why the runtime cannot follow the plan
    unmet_flags: tuple[str, ...] = ()  # that the user gave, and the file's own plan does not meet
    cannot_run: str | None = None  # why it cannot run the model under any plan
    not_counted: tuple[str, ...] = ()  # sentences on what is known to be missing
    notes: tuple[str, ...] = ()  # sentences that ask something of the user
    background: tuple[str, ...] = ()  # those that only explain, for --show details
    advice: tuple[str, ...] = ()  # what to do next, where that is not to write a file
    warnings: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # lines to paste into the program that runs the model
    details: Mapping[str, Any] = field(default_factory=dict)  # more keys for the JSON of `plan`

    def as_json(self) -> dict[str, Any]:
        parts = ("head_bytes", "tail_bytes", "original_head_bytes", "original_tail_bytes")
        names = ("target", "total_bytes", "original_total_bytes", *(parts if self.head_bytes is not None else ()))
        return {name: getattr(self, name) for name in (*names, "not_counted")}

    @property
    def headline(self) -> str | None:
        """The total and its parts, in a sentence."""
        if (resident := self.resident_bytes) is not None:
            parts = f"{resident:,} B of weights and inputs, and {self.total_bytes - resident:,} B that a run allocates"
            return f"On {self.target} the peak is {size_text(self.total_bytes)}: {parts}."
        if (head := self.head_bytes) is None or (tail := self.tail_bytes) is None:
            return None
        parts = f"a head of {head:,} B for tensors and scratch, and a tail of {tail:,} B for the runtime's records"
        spare = self.total_bytes - head - tail
        use = "of padding" if spare < _ARENA_ALIGNMENT else "that it needs only while it starts"
        rest = f", plus {spare:,} B {use}" if spare else ""
        return f"On {self.target} the whole arena is {size_text(self.total_bytes)}: {parts}{rest}."

    @property
    def may_add_bytes(self) -> bool:
        """False for the default runtime, which needs nothing above the highest register."""
        return self.original_total_bytes is not None or bool(self.extra_bytes)

    @property
    def caveats(self) -> tuple[str, ...]:
        """What every command says beside the bytes: what they leave out, and what the file needs as it stands."""
        of_target = (*self.not_counted, *self.warnings) if self.target else ()
        return (*([f"{self.cannot_run}."] if self.cannot_run else []), *self._file_caveats(), *of_target)

    def _file_caveats(self) -> tuple[str, ...]:
        now, planned = self.original_total_bytes, self.planned_total_bytes
        if now is None or planned is None or now == planned or self.node_order == ():
            return self.notes if self.obstacle else ()
        stands, once = size_text(now), size_text(planned)
        if self.total_bytes == planned:
            return (f"The file as it stands needs {stands}. It needs {once} only once `memplan plan -o` writes it.",)
        if planned > now:  # the file's plan may have had passes that this command was not given
            return ()
        return (f"The file as it stands needs {stands}. A new plan from memplan would need only {once}.",)


class Verdict(NamedTuple):
    """A plan against a capacity. Each mapping is by memory."""

    needed_bytes: Mapping[str, int]
    capacity: Mapping[str, int]
    excess_bytes: Mapping[str, int]  # only of the memories that do not fit

    @property
    def fits(self) -> bool:
        return not self.excess_bytes


class TotalVerdict(Verdict):
    """One capacity bounds the sum of several memories. Their shares of it are ours, so people are shown the sums."""

    __slots__ = ()


def verdict_as_given(verdict: Verdict) -> Verdict:
    """With no figure that the user did not give: a total is shown as if it were the only memory."""
    if not isinstance(verdict, TotalVerdict):
        return verdict
    needed, capacity = sum(verdict.needed_bytes.values()), sum(verdict.capacity.values())
    excess = {} if verdict.fits else {DEFAULT_MEMORY: needed - capacity}
    return Verdict({DEFAULT_MEMORY: needed}, {DEFAULT_MEMORY: capacity}, excess)


class Largest(NamedTuple):
    """The answer of `fit` with `largest`."""

    name: str
    value: int | None  # None if not even 1 fits
    next: str  # why one more is out: "infeasible", "unknown", or the error that it gives


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """The figures of a plan."""

    arena_bytes: int
    shared_bytes: int
    lower_bound_bytes: int
    unshared_bytes: int
    external_bytes: int = 0
    optimal: bool = False
    cut_short: bool = False
    ctrl_registers: int = 0
    extra_cost: float = 0  # of the clones that passes made
    status: str = "fits"
    proof: tuple[str, ...] = ()  # if infeasible: registers that by themselves cannot fit


class Region(NamedTuple):
    """The part of one memory that a group of chains shares; with no chains, all that may not share."""

    memory: str
    chains: tuple[int, ...]
    buffers: int
    unshared_bytes: int
    bytes: int
    lower_bound_bytes: int


class LadderStep(NamedTuple):
    """One row of the ladder of `fit`."""

    step: str
    arena_bytes: int
    fits: bool
    price: str = ""
    allowed: bool = True  # false for what a pass would give if the user allowed it
    # Where `arena_bytes` is a sum over memories that have a capacity each: the one with the least to spare.
    memory: str | None = None
    memory_bytes: int | None = None


class TilingPoint(NamedTuple):
    """One arena that tiling can reach, and its price."""

    total_bytes: int
    added_operators: int
    copied_bytes: int  # more in each run of the model
    added_file_bytes: int
    new_operators: tuple[str, ...]  # that the firmware must register
    command: str  # that writes this model


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan(Columnar):
    """The graph that was planned, and the answer. `memplan.plan` and `memplan.load_plan` make one."""

    graph: Graph
    placements: Mapping[str, Placement] = field(repr=False)  # by register; external ones have none
    memories: Mapping[str, Memory]
    ctrl_registers: tuple[CtrlRegister, ...] = field(default=(), repr=False)
    summary: Summary
    options: Options = field(default_factory=Options)
    made_by: Mapping[str, str] = field(default_factory=dict)
    passes: tuple[Any, ...] = ()
    ladder: tuple[LadderStep, ...] = ()
    runtime: Assessment = field(default_factory=Assessment, compare=False, repr=False)
    # Known when it is made, and not kept in the file:
    largest: Largest | None = field(default=None, compare=False, repr=False)
    regions: tuple[Region, ...] = field(default=(), compare=False, repr=False)
    assumptions: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def status(self) -> str:
        """Against the capacity, if one was given: "fits", "infeasible" or "unknown"."""
        return self.summary.status

    @property
    def needed_bytes(self) -> dict[str, int]:
        """By memory: the arena, and what the runtime needs beyond it. This is what a capacity bounds."""
        return {name: memory.bytes + self.runtime.extra_bytes.get(name, 0) for name, memory in self.memories.items()}

    def __str__(self) -> str:
        summary = self.summary
        tasks, registers = len(task_columns(self.graph)), len(register_columns(self.graph))
        nouns = imported_late("memplan.model.wording:nouns_of")(self.graph)  # that module is built on this one
        contents = f"{counted(tasks, nouns.task)} and {counted(registers, nouns.register)}"
        floor = (
            "which is optimal for this order"
            if summary.optimal
            else f"with a floor of {size_text(summary.lower_bound_bytes)}"
        )
        lines = [f"A plan for {contents} in {size_text(summary.arena_bytes)}, {floor}."]
        for name, size in self.needed_bytes.items():
            capacity = self.options.capacity.get(name)
            limit = "" if capacity is None else f", and the capacity is {size_text(capacity)}"
            subject = "It" if list(self.memories) == [DEFAULT_MEMORY] else f"Memory {quoted(name)}"
            lines.append(f"{subject} needs {size_text(size)}{limit}.")
        return "\n".join([*lines, f"Its status is {quoted(self.status)}."] if self.options.capacity else lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Verify the plan, then write it in the format that the suffix names."""
        imported_late("memplan.api.saving:save_plan")(self, path)  # the formats are built on this module

    def _repr_svg_(self) -> str:
        """A notebook shows the arena. The view is looked up only then, as the library does not depend on it."""
        return str(imported_late("memplan.api.reports:notebook_svg")(self))


def ctrl_columns(plan: Plan) -> Columns[CtrlRegister]:
    return columns_of(plan, "ctrl_registers", CtrlRegister)


def placement_columns(plan: Plan) -> PlacementColumns:
    """Once a caller has been handed the dictionary, which it could change, only that counts."""
    ids, held = register_columns(plan.graph)["id"], plan._held.get("placements")
    if isinstance(held, PlacementColumns) and held.by_id is None and (held.ids is ids or held.ids == ids):
        return held
    found = list(map(plan.placements.get, ids))
    offset, block = exact_ints([s.offset if s else 0 for s in found]), [s.mem_shared_id if s else 0 for s in found]
    overwrites = {row: spot.overwrites for row, spot in enumerate(found) if spot and spot.overwrites is not None}
    return PlacementColumns(ids, np.fromiter(map(bool, found), np.bool_), offset, exact_ints(block), overwrites)


def share_placements(one: Plan, other: Plan) -> bool:
    """Whether they hold the very same object."""
    mine, theirs = one._held.get("placements"), other._held.get("placements")
    return mine is theirs if mine and theirs else one.placements is other.placements
