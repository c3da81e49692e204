"""`explain`: when each register is live, and what is live at each peak."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from memplan.analysis.layers import group_by_layer, register_name, step_layers
from memplan.analysis.neighbours import neighbours
from memplan.analysis.peaks import PeakProfile, rank_peaks
from memplan.api.loading import Model, open_source, split_options
from memplan.api.tiling import tiling_curve
from memplan.lifetimes.timeline import LiveRange, Timeline, timeline_of
from memplan.model.faults import Fault
from memplan.model.graph import Register
from memplan.model.options import Capacity, flag_option
from memplan.model.plans import Plan, TilingPoint, Verdict
from memplan.model.source import Source
from memplan.model.table import Table
from memplan.model.wording import Names
from memplan.passes.driver.inputs import plan_of_input
from memplan.passes.driver.planning import plan_graph
from memplan.runtimes.verdict import judge
from memplan.util.activity import activity
from memplan.util.errors import InputError, listed, located, quoted, suggestion


class Lifetime(NamedTuple):
    """Where a register lies, and when. A view has the times of the register that it views. Tasks go by id."""

    id: str
    name: str  # its tensor's, or else its id
    memory: str
    offset: int
    bytes: int
    writer: str | None  # None for an input or state
    readers: tuple[str, ...]
    first_task: str | None  # from which it holds its bytes; None for the start, before any task
    last_task: str | None  # up to which it holds them


class LiveRegister(NamedTuple):
    id: str
    name: str
    bytes: int  # in use at the peak
    why: str


class Peak(NamedTuple):
    """The task at which a memory is fullest. The last four figures add up to `arena_bytes`."""

    memory: str
    task: str | None
    live_bytes: int
    live: tuple[LiveRegister, ...]  # the largest first
    layers: Mapping[str, int]  # the live bytes that each has written
    next_task: str | None
    next_live_bytes: int | None  # None if there is no second peak
    arena_bytes: int
    data_bytes: int
    padding_bytes: int
    other_chains_bytes: int
    fragmentation_bytes: int


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What `memplan.explain` returns."""

    plan: Plan
    verdict: Verdict
    faults: tuple[Fault, ...]
    tiling: tuple[TilingPoint, ...] = ()  # with `tile`: from the model as it is down to the smallest arena
    _source: Source = field(repr=False)
    _is_kept: bool = field(repr=False)

    @property
    def fits(self) -> bool:
        return self.verdict.fits

    @property
    def safe(self) -> bool:
        return not self.faults

    @cached_property
    def lifetimes(self) -> tuple[Lifetime, ...]:
        """Of the registers that have a place in an arena, in the graph's order."""
        placed = (register for register in self.plan.graph.registers if register.id in self._timeline.spans)
        return tuple(_lifetime(self._timeline, register) for register in placed)

    @cached_property
    def peaks(self) -> Mapping[str, Peak]:
        """By memory. Those that do not fit come first, then the largest."""
        layers = step_layers(self._timeline.steps)
        profiles = rank_peaks(self._timeline, self.verdict.excess_bytes)
        return {profile.memory: _peak(self._timeline, profile, layers) for profile in profiles}

    def lifetime(self, name: str) -> Lifetime:
        """Of the register with this id, or else with this tensor's name."""
        if (register := find_register(self, name)).id not in self._timeline.spans:
            raise InputError(f"{quoted(name)} has no place in an arena: its bytes are the caller's")
        return _lifetime(self._timeline, register)

    @cached_property
    def _timeline(self) -> Timeline:
        return timeline_of(self.plan)


def explain(model: Model, *, capacity: Capacity = None, as_is: bool = False, **options: Any) -> Explanation:
    """The lifetimes and peaks of a plan, and whether it fits `capacity`. A model is planned first.

    `as_is` takes the placement that a file holds instead. `options` are those of `load` and `plan`.
    """
    bindings, given = split_options(options)
    source = open_source(model, bindings)
    plan, faults, is_kept = plan_of_input(source, given, flag_option("as_is", as_is))
    verdict = judge(plan, None if capacity == {} else capacity)
    plan = plan if as_is else with_ladder(plan, source, given, verdict)
    tiling = tiling_curve(source.graph(), given, plan) if given.get("tile") and not is_kept else ()
    return Explanation(plan=plan, verdict=verdict, faults=faults, tiling=tiling, _source=source, _is_kept=is_kept)


def with_ladder(plan: Plan, source: Source, given: Mapping[str, Any], verdict: Verdict) -> Plan:
    """With the steps that `fit` would take towards the verdict's capacity, if the source is a model."""
    if not verdict.capacity or source.is_plan or isinstance(source.content, Table):
        return plan
    with activity("looking for a way to fit"):
        fitted = plan_graph(source.graph(), {**given, "capacity": verdict.capacity}, with_ladder=True)
    return replace(plan, ladder=fitted.ladder)


def find_register(explanation: Explanation, name: str) -> Register:
    registers = explanation.plan.graph.registers
    names = Names(explanation.plan.graph)
    found = [r for r in registers if r.id == name] or [r for r in registers if r.name == name]
    found, noun = found or [r for r in registers if names.register(r) == name], names.nouns.register
    with located(explanation._source.name):
        if len(found) > 1:
            raise InputError(f"several {noun}s are named {quoted(name)}; give one's id: {listed(r.id for r in found)}")
        if not found:
            raise InputError(f"there is no {noun} {quoted(name)}{suggestion(name, map(names.register, registers))}")
    return found[0]


def register_entry(explanation: Explanation, register: Register) -> dict[str, Any]:
    """For `explain --register --json`."""
    timeline, placements = explanation._timeline, explanation.plan.placements
    entry = {"id": register.id, "bytes": register.bytes, "shape": register.shape, "dtype": register.dtype}
    if (span := timeline.spans.get(register.id)) is None:
        return entry
    lifetime, (before, after) = _lifetime(timeline, register), neighbours(timeline, span)
    return {
        **entry,
        "memory": register.memory,
        "view_of": register.view_of,
        **(placements.get(register.id) or placements[span.register.id])._asdict(),
        **({"part_of": span.part_of} if span.part_of else {}),
        "writer": lifetime.writer,
        "readers": lifetime.readers,
        "bytes_before": [other.register.id for other in before],
        "bytes_after": [other.register.id for other in after],
    }


def explanation_lines(explanation: Explanation, register: Register | None, top: int) -> list[str]:
    from memplan_viz.text.answer import need_line, verdict_lines
    from memplan_viz.text.explanation import peak_lines, register_lines

    timeline = explanation._timeline
    plan, verdict = explanation.plan, explanation.verdict
    if register:
        return [*register_lines(timeline, register), *verdict_lines(verdict, plan.runtime)]
    answer = (*verdict_lines(verdict, plan.runtime), need_line(explanation._source.name, plan))
    return [*answer, "", *peak_lines(timeline, verdict, top)]


def _task_id(timeline: Timeline, step: int | None) -> str | None:
    task = None if step is None else timeline.steps[step]
    return task.id if task else None


def _lifetime(timeline: Timeline, register: Register) -> Lifetime:
    span: LiveRange = timeline.spans[register.id]
    return Lifetime(
        id=register.id,
        name=register_name(register),
        memory=span.register.memory,
        offset=span.offset + timeline.storage_map.aliases[register.id].start,
        bytes=register.bytes,
        writer=_task_id(timeline, span.writer),
        readers=tuple(_task_id(timeline, user) or "" for user in span.users),
        first_task=_task_id(timeline, span.lower),
        last_task=_task_id(timeline, max(span.upper - 1, span.last_use)),
    )


def _peak(timeline: Timeline, profile: PeakProfile, layers: Sequence[str]) -> Peak:
    from memplan_viz.text.explanation import why_live

    live = (
        LiveRegister(
            span.register.id,
            register_name(span.register),
            part.end - part.begin,
            why_live(timeline, span, profile.step),
        )
        for span, part in profile.live
    )
    return Peak(
        memory=profile.memory,
        task=_task_id(timeline, profile.step),
        live_bytes=profile.bytes,
        live=tuple(live),
        layers={layer: size for layer, _, size in group_by_layer(profile.live, layers)},
        next_task=_task_id(timeline, profile.next_peak.step if profile.next_peak else None),
        next_live_bytes=profile.next_peak.bytes if profile.next_peak else None,
        arena_bytes=profile.arena,
        data_bytes=profile.data,
        padding_bytes=profile.padding,
        other_chains_bytes=profile.other_chains,
        fragmentation_bytes=profile.fragmentation,
    )
