"""Why a peak is as high as it is, in lines for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from memplan.analysis.layers import group_by_layer, register_name, step_layers, task_name
from memplan.analysis.neighbours import neighbours
from memplan.analysis.peaks import PeakProfile, peak_of, rank_peaks
from memplan.lifetimes.timeline import HOLD_REASONS, LiveRange, Timeline, timeline_of
from memplan.model.graph import Register, is_scratch
from memplan.model.plans import NOT_SHARED, Plan, Verdict
from memplan.util.errors import counted
from memplan.util.units import format_size, size_text
from memplan_viz.text.labels import label, percent, shape_text, step_number
from memplan_viz.text.ladder import ladder_lines
from memplan_viz.text.terminal import columns

_SHORT_LIST = 5
_MOST_LISTED = 8


def short_explanation(plan: Plan, memory: str) -> Iterable[str]:
    timeline = timeline_of(plan)
    peak = peak_of(timeline, memory)
    return [
        *([f"The task that sets the limit is {step_text(timeline, peak.step)}."] if plan.ladder else []),
        _peak_headline(timeline, peak),
        *_live_lines(timeline, peak, _SHORT_LIST),
        next_peak_text(timeline, peak),
        "`memplan explain` tells more.",
    ]


def limit_of(plan: Plan, memory: str) -> dict[str, object]:
    timeline = timeline_of(plan)
    peak = peak_of(timeline, memory)
    task = timeline.steps[peak.step]
    return {"memory": memory, "task": task and task.id, "live_bytes": peak.bytes}


def peak_lines(timeline: Timeline, verdict: Verdict, top: int) -> Iterator[str]:
    if not timeline.memories:
        yield "All registers are external, so there is no arena."
    layers = step_layers(timeline.steps)
    for index, peak in enumerate(rank_peaks(timeline, verdict.excess_bytes)):
        yield from [""] * bool(index)
        yield from _describe_peak(timeline, peak, layers, verdict, top)
    if timeline.plan.ladder:
        yield from ("", *ladder_lines(timeline.plan.ladder))


def _describe_peak(
    timeline: Timeline, peak: PeakProfile, layer_names: Sequence[str], verdict: Verdict, top: int
) -> Iterator[str]:
    yield _peak_headline(timeline, peak)
    yield from _live_lines(timeline, peak, top)
    layers = group_by_layer(peak.live, layer_names)
    if 1 < len(layers) < len(peak.live):
        yield from ("", "By layer:")
        rows = [(format_size(n), percent(n, peak.bytes), label(name), counted(k, "register")) for name, k, n in layers]
        yield from columns(rows, 2, top)
    yield from ("", f"The arena, {size_text(peak.arena)}, at that step:")
    shares = [(f"{n:,} B", percent(n, peak.arena), name, meaning) for name, n, meaning in arena_shares(timeline, peak)]
    yield from columns(shares, 2)
    if timeline.plan.runtime.may_add_bytes and (above := peak.arena - timeline.highest_address(peak.memory)):
        yield f"The top {size_text(above)} of the arena hold no register of this graph, but the runtime needs them."
    if len(peak.chains) > 1:
        yield from ("", "Chains run side by side, so each needs room for its own peak:")
        chains = sorted(peak.chains.items(), key=lambda item: -item[1].bytes)
        own_peaks = [(format_size(own.bytes), f"chain {chain}", step_text(timeline, own.step)) for chain, own in chains]
        yield from columns(own_peaks, 1, _SHORT_LIST)
    yield from ("", next_peak_text(timeline, peak))
    if peak.memory in verdict.capacity:
        yield capacity_text(timeline, peak, verdict)


def _process_text(memory: str, verdict: Verdict) -> str:
    capacity = verdict.capacity[memory]
    spare = capacity - verdict.needed_bytes.get(memory, 0)
    if spare >= 0:
        return f"With the weights, the runtime's peak fits in {size_text(capacity)}, with {size_text(spare)} to spare."
    return f"It does not fit. With the weights, the runtime's peak is {size_text(-spare)} over {size_text(capacity)}."


def arena_shares(timeline: Timeline, peak: PeakProfile) -> list[tuple[str, int, str]]:
    """Name, bytes and meaning."""
    in_blocks = timeline.plan.options.mode == "blocks"
    shares = [
        ("live data", peak.data, "what the live registers hold"),
        ("padding", peak.padding, f"sizes rounded up to {timeline.plan.graph.alignment:,} B"),
        ("other chains", peak.other_chains, "kept for chains that peak at another step"),
        ("fragmentation", peak.fragmentation, "idle or part-filled blocks" if in_blocks else "holes between registers"),
    ]
    return [share for share in shares if share[1] or share[0] != "other chains"]


def step_text(timeline: Timeline, step: int) -> str:
    task = timeline.steps[step]
    if task is None:
        return "the start"
    name, number = label(task_name(task)), f"step {task.order_in_graph}"
    return name if name == number else f"{name} ({number})"


def next_peak_text(timeline: Timeline, peak: PeakProfile) -> str:
    if peak.next_peak is None:
        return "There is no second peak."
    step, size = peak.next_peak
    where = step_text(timeline, step)
    if size == peak.bytes:
        return f"The same height is reached again at {where}, so lowering this peak alone gains nothing."
    saving = format_size(peak.bytes - size)
    return f"The next peak is {format_size(size)}, at {where}, so lowering this one alone frees at most {saving}."


def capacity_text(timeline: Timeline, peak: PeakProfile, verdict: Verdict) -> str:
    if timeline.plan.runtime.resident_bytes is not None:
        return _process_text(peak.memory, verdict)
    capacity, needed = verdict.capacity[peak.memory], verdict.needed_bytes.get(peak.memory, 0)
    if peak.memory not in verdict.excess_bytes:
        return f"The arena fits in {size_text(capacity)}, with {size_text(capacity - needed)} to spare."
    steps = sum(stop - first for first, stop, size in peak.curve.stretches() if size + needed - peak.arena > capacity)
    cause = (
        f"Live bytes {'alone' if needed == peak.arena else 'and the tail'} pass it at {counted(steps, 'step')}."
        if steps
        else "Live bytes never pass it."
    )
    excess = size_text(verdict.excess_bytes[peak.memory])
    return f"It does not fit. The arena is {excess} over the capacity of {size_text(capacity)}. {cause}"


def why_live(timeline: Timeline, span: LiveRange, step: int) -> str:
    """Why the register has its bytes at this step."""
    if is_scratch(span.register):
        return "the kernel's scratch"
    if span.hold:
        return HOLD_REASONS[span.hold]
    later = [user for user in span.users if user > step]
    now = "written here" if span.writer == step else "used here" if step in span.users else ""
    if span.writer != step and any(gap.lower <= step < gap.upper for gap in span.gaps) and later:
        now = f"{now}, in part" if now else "in part"
    if span.writer == step and span.overlaps:
        now += f" over {size_text(sum(span.overlaps.values()))} of its input"
    if not later:
        return f"{now}, for the last time" if step in span.users else f"{now or 'given'}, and never read"
    until = f"needed until {step_text(timeline, later[-1])}"
    return f"{now}, {until}" if now else until


def _peak_headline(timeline: Timeline, peak: PeakProfile) -> str:
    whose = f"The peak of {label(peak.memory)}" if len(timeline.memories) > 1 else "The peak"
    where = step_text(timeline, peak.step)
    return f"{whose} is {size_text(peak.bytes)} in {counted(len(peak.live), 'register')}, at {where}:"


def _live_lines(timeline: Timeline, peak: PeakProfile, top: int) -> Iterator[str]:
    rows = [
        (
            format_size(entry.bytes),
            percent(entry.bytes, peak.bytes),
            label(register_name(entry.span.register), 48),
            label(shape_text(entry.span.register), 40),
            why_live(timeline, entry.span, peak.step),
        )
        for entry in peak.live[:top]
    ]
    if rest := sum(entry.bytes for entry in peak.live[top:]):
        rows.append((format_size(rest), percent(rest, peak.bytes), f"{len(peak.live) - top:,} more", "", ""))
    return columns(rows, 2)


def register_lines(timeline: Timeline, register: Register) -> Iterator[str]:
    name, span = label(register_name(register)), timeline.spans.get(register.id)
    if span is None:
        yield f"{name} has no place in an arena: its {size_text(register.bytes)} are the caller's."
        return
    if span.register is not register:
        yield f"{name} is a view, and lies in the bytes of this register:"
    yield from _describe_register(timeline, span)


def _describe_register(timeline: Timeline, span: LiveRange) -> Iterator[str]:
    register, peak = span.register, peak_of(timeline, span.register.memory)
    before, after = neighbours(timeline, span)
    overwriters = [other for other in timeline.memories[register.memory] if other.overwrites == register.id]
    parts = [other for other in timeline.memories[register.memory] if register.id in other.part_of]
    parts.sort(key=lambda part: part.offset)
    at_peak = next((entry.bytes for entry in peak.live if entry.span is span), 0)
    last = max(span.upper - 1, span.last_use)
    sharing = "not shared" if span.block == NOT_SHARED else f"mem_shared_id {span.block}"
    facts = {
        "id": label(register.id) if register.name else "",
        "shape": label(shape_text(register)),
        "size": register_size_text(span),
        "place": f"bytes {span.offset:,} to {span.offset + span.size:,} of {label(register.memory)}, {sharing}",
        "live": f"step {step_number(timeline, span.lower)} to step {step_number(timeline, last)}"
        + (f": {HOLD_REASONS[span.hold]}" if span.hold else ""),
        "writer": "none" if span.writer is None else step_text(timeline, span.writer),
        "readers": _join([step_text(timeline, user) for user in span.users]) or "none",
        "views": _join([label(register_name(view)) for view in span.views]),
        "in place on": "" if span.overwrites is None else _names([timeline.spans[span.overwrites]]),
        "overwritten by": _names(overwriters),
        "overlaps": _join([f"{size_text(n)} of {_names([timeline.spans[name]])}" for name, n in span.overlaps.items()]),
        "overlapped by": _names([other for other in after if register.id in other.overlaps]),
        "part of": _join([f"{_names([timeline.spans[name]])} at byte {at:,}" for name, at in span.part_of.items()]),
        "parts": _join([f"{_names([part])} at byte {part.part_of[register.id]:,}" for part in parts]),
        "bytes before": _names(before) or "unused",
        "bytes after": _names(after) or "unused",
        "at the peak": f"{percent(at_peak, peak.bytes)} of it; {why_live(timeline, span, peak.step)}"
        if at_peak
        else "its bytes are counted as those of another register that lies on them"
        if (span.part_of or parts) and span.lower <= peak.step < span.upper
        else "not live, so shrinking it does not lower the peak",
    }
    yield label(register_name(register), 200)
    yield from columns([item for item in facts.items() if item[1]], 0)


def register_size_text(span: LiveRange) -> str:
    register = span.register
    copies = f", {register.register_num:,} copies" if register.register_num > 1 else ""
    return size_text(register.bytes) + copies + (f", and {span.padding:,} B of padding" if span.padding else "")


def ctrl_text(timeline: Timeline, source: int, target: int, lag: int) -> str:
    when = f" of {counted(lag, 'iteration')} before" if lag else ""
    return f"{step_text(timeline, target)} waits for {step_text(timeline, source)}{when}"


def _names(spans: Sequence[LiveRange]) -> str:
    return _join([label(register_name(span.register)) for span in spans])


def _join(texts: Sequence[str]) -> str:
    rest = f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + rest
