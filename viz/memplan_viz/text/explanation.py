"""Why a peak is as high as it is, in lines for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from memplan.analysis.layers import group_by_layer, step_layers
from memplan.analysis.neighbours import neighbours
from memplan.analysis.peaks import PeakProfile, peak_of, rank_peaks
from memplan.lifetimes.timeline import HOLD_REASONS, LiveRange, Timeline, timeline_of
from memplan.model.graph import Register, is_scratch
from memplan.model.plans import NOT_SHARED, Plan, TotalVerdict, Verdict
from memplan.model.table import TablePlan
from memplan.model.wording import INTERVALS, Names, memory_words
from memplan.util.errors import counted, listed
from memplan.util.units import format_size, size_text
from memplan_viz.text.answer import runtime_of, unavoidable_line, uses_arena
from memplan_viz.text.labels import label, percent, shape_text
from memplan_viz.text.ladder import useful_ladder_lines
from memplan_viz.text.terminal import columns, excess_lines

_SHORT_LIST = 5
_MOST_LISTED = 8


def short_explanation(plan: Plan, verdict: Verdict) -> Iterator[str]:
    """Of the memory that is furthest over its capacity."""
    timeline = timeline_of(plan)
    peak = peak_of(timeline, max(verdict.excess_bytes, key=verdict.excess_bytes.__getitem__))
    yield from (_peak_headline(timeline, peak), *_live_lines(timeline, peak, _SHORT_LIST))
    if plan.summary.proof and not _is_explained_otherwise(plan, peak, verdict):
        yield proof_line(plan)
    elif plan.status == "infeasible":
        yield "No layout can fit with this order and these options."
    yield from _float_input_lines(plan, peak)
    yield from (next_peak_text(timeline, peak), "`memplan explain` tells more about the peak.")


def _float_input_lines(plan: Plan, peak: PeakProfile) -> Iterator[str]:
    """TFLite's converter gives even an int8 model a float32 input, unless it is told otherwise."""
    graph = plan.graph
    if graph.origin is None or graph.origin.format_id != "tflite":
        return
    large = (register for register in graph.registers if 2 * register.bytes >= peak.bytes)
    floats = {r.id for r in large if r.id in graph.inputs and r.dtype == "float32"}
    readers = set()
    for task in graph.tasks:
        if floats.intersection(task.reads):
            readers.add(task.op)
            floats.update(task.writes if task.op == "SLICE" else ())  # --tile quantises a few rows at a time
    if readers - {"SLICE"} == {"QUANTIZE"}:
        yield (
            "The float32 input is only quantised. An int8 input would take a quarter of its bytes: "
            "convert the model with `converter.inference_input_type = tf.int8`."
        )


def _is_explained_otherwise(plan: Plan, peak: PeakProfile, verdict: Verdict) -> bool:
    """The listed peak is too large by itself, and the proof would confuse by naming other registers."""
    room = verdict.capacity[peak.memory] - verdict.needed_bytes[peak.memory] + peak.arena
    return peak.bytes > room and not {entry.span.register.id for entry in peak.live}.issuperset(plan.summary.proof)


def proof_line(result: Plan | TablePlan) -> str:
    """Why a search for a better layout would be in vain."""
    runtime, names, nouns = runtime_of(result), result.summary.proof, INTERVALS
    if isinstance(result, Plan):
        shown = Names(result.graph)
        names, nouns = tuple(map(shown.register, names)), shown.nouns
    rules = "these options" if nouns == INTERVALS else "this order and these options"
    company = " beside the runtime's own records" if runtime.tail_bytes else ""
    company = " beside the weights" if runtime.resident_bytes else company
    culprits = f"the {nouns.register}{'s' * (len(names) > 1)} {listed(names, _SHORT_LIST)}"
    return f"No layout can fit with {rules}: there is no room for {culprits}{company}."


def limit_of(plan: Plan, memory: str) -> dict[str, object]:
    timeline = timeline_of(plan)
    peak = peak_of(timeline, memory)
    task = timeline.steps[peak.step]
    return {"memory": memory, "task": task and task.id, "live_bytes": peak.bytes}


def peak_lines(timeline: Timeline, verdict: Verdict, top: int) -> Iterator[str]:
    if not timeline.memories:
        yield f"Every {Names(timeline.plan.graph).nouns.register} lies outside the arena, so the arena is empty."
    layers = step_layers(timeline.steps)
    for index, peak in enumerate(rank_peaks(timeline, verdict.excess_bytes)):
        yield from [""] * bool(index)
        yield from _describe_peak(timeline, peak, layers, verdict, top)
    if timeline.plan.ladder:
        yield from ("", *useful_ladder_lines(timeline.plan.ladder))


def _describe_peak(
    timeline: Timeline, peak: PeakProfile, layer_names: Sequence[str], verdict: Verdict, top: int
) -> Iterator[str]:
    yield _peak_headline(timeline, peak)
    yield from _live_lines(timeline, peak, top)
    layers, noun = group_by_layer(peak.live, layer_names), Names(timeline.plan.graph).nouns.register
    if 1 < len(layers) < len(peak.live):
        yield from ("", "By layer:")
        rows = [(format_size(n), percent(n, peak.bytes), label(name), counted(k, noun)) for name, k, n in layers]
        yield from columns(rows, 2, top)
    if uses_arena(timeline.plan.runtime):
        yield from ("", *_arena_lines(timeline, peak, noun))
    if len(peak.chains) > 1:
        yield from ("", "Chains run side by side, so each needs room for its own peak:")
        chains = sorted(peak.chains.items(), key=lambda item: -item[1].bytes)
        own_peaks = [(format_size(own.bytes), f"chain {chain}", step_text(timeline, own.step)) for chain, own in chains]
        yield from columns(own_peaks, 1, _SHORT_LIST)
    yield from ("", next_peak_text(timeline, peak))
    has_own_limit = uses_arena(timeline.plan.runtime) and not isinstance(verdict, TotalVerdict)
    if peak.memory in verdict.excess_bytes and has_own_limit:
        yield _cause_text(timeline, peak, verdict)
    elif peak.memory in verdict.excess_bytes:
        yield from filter(None, [unavoidable_line(timeline.plan, {peak.memory: verdict.capacity[peak.memory]})])


def _arena_lines(timeline: Timeline, peak: PeakProfile, noun: str) -> Iterator[str]:
    runtime = timeline.plan.runtime
    part = "the arena" if runtime.head_bytes is None else "the arena's head"
    yield f"What the {size_text(peak.arena)} of {part} hold at the peak:"
    shares = [(f"{n:,} B", percent(n, peak.arena), name, meaning) for name, n, meaning in arena_shares(timeline, peak)]
    yield from columns(shares, 2)
    if runtime.may_add_bytes and (above := peak.arena - timeline.highest_address(peak.memory)):
        yield f"The top {size_text(above)} hold no {noun}, but the runtime needs them."


def _process_text(memory: str, verdict: Verdict) -> str:
    capacity = verdict.capacity[memory]
    spare = capacity - verdict.needed_bytes.get(memory, 0)
    if spare >= 0:
        return f"With the weights, the runtime's peak fits in {size_text(capacity)}, with {size_text(spare)} to spare."
    return f"It does not fit. With the weights, the runtime's peak is {size_text(-spare)} over {size_text(capacity)}."


def arena_shares(timeline: Timeline, peak: PeakProfile) -> list[tuple[str, int, str]]:
    """Name, bytes and meaning."""
    in_blocks, noun = timeline.plan.options.mode == "blocks", Names(timeline.plan.graph).nouns.register
    shares = [
        ("live data", peak.data, f"what the live {noun}s hold"),
        ("padding", peak.padding, f"sizes rounded up to {timeline.plan.graph.alignment:,} B"),
        ("other chains", peak.other_chains, "kept for chains that peak at another time"),
        ("fragmentation", peak.fragmentation, "idle or part-filled blocks" if in_blocks else f"holes between {noun}s"),
    ]
    return [share for share in shares if share[1] or share[0] != "other chains"]


def step_text(timeline: Timeline, step: int) -> str:
    task = timeline.steps[step]
    if task is None:
        return "the start"
    names = Names(timeline.plan.graph)
    name = label(names.task(task))
    # A second number beside one such as the 3 of conv2d#3 would only confuse.
    return name if names.nouns == INTERVALS or "#" in name else f"{name} (position {task.order_in_graph})"


def next_peak_text(timeline: Timeline, peak: PeakProfile) -> str:
    if peak.next_peak is None:
        return "There is no other peak."
    step, size = peak.next_peak
    where = step_text(timeline, step)
    if size == peak.bytes:
        return f"As many bytes are live again at {where}, so lowering this peak alone saves nothing."
    saving = format_size(peak.bytes - size)
    return f"The next peak is {format_size(size)}, at {where}, so lowering this one alone saves at most {saving}."


def capacity_text(timeline: Timeline, peak: PeakProfile, verdict: Verdict) -> str:
    if timeline.plan.runtime.resident_bytes is not None:
        limit = {peak.memory: verdict.capacity[peak.memory]}
        return " ".join(filter(None, (_process_text(peak.memory, verdict), unavoidable_line(timeline.plan, limit))))
    if isinstance(verdict, TotalVerdict):
        return next(excess_lines(verdict), "Its memories together fit in the capacity.")
    capacity, needed = verdict.capacity[peak.memory], verdict.needed_bytes.get(peak.memory, 0)
    if peak.memory not in verdict.excess_bytes:
        return f"The arena fits in {size_text(capacity)}, with {size_text(capacity - needed)} to spare."
    excess, cause = size_text(verdict.excess_bytes[peak.memory]), _cause_text(timeline, peak, verdict)
    return f"It does not fit. The arena is {excess} over the capacity of {size_text(capacity)}. {cause}"


def _cause_text(timeline: Timeline, peak: PeakProfile, verdict: Verdict) -> str:
    """Whether the data itself is too large, or only its layout."""
    added, nouns = verdict.needed_bytes.get(peak.memory, 0) - peak.arena, Names(timeline.plan.graph).nouns
    room = verdict.capacity[peak.memory] - added
    live = f"The live {nouns.register}s{', with what the runtime adds,' if added else ''}"
    if count := sum(stop - first for first, stop, size in peak.curve.stretches() if size > room):
        return f"{live} exceed the capacity at {counted(count, nouns.task)}."
    return f"{live} never exceed the capacity. The rest of the excess is bytes that the layout leaves idle."


def why_live(timeline: Timeline, span: LiveRange, step: int) -> str:
    """Why the register has its bytes at this step."""
    if is_scratch(span.register):
        return "scratch, which the kernel needs while it runs"
    if span.hold:
        return HOLD_REASONS[span.hold]
    later = [user for user in span.users if user > step]
    now = "written here" if span.writer == step else "used here" if step in span.users else ""
    if span.writer != step and any(gap.lower <= step < gap.upper for gap in span.gaps) and later:
        now = f"{now}, partly in use" if now else "partly in use"
    if span.writer == step and span.overlaps:
        now += f" over {size_text(sum(span.overlaps.values()))} of its input"
    if not later:
        if step in span.users:
            return f"{now}, for the last time"
        return f"{now}, and needed only here" if span.writer == step else "an input that nothing reads"
    until = f"needed until {step_text(timeline, later[-1])}"
    return f"{now}, {until}" if now else until


def _peak_headline(timeline: Timeline, peak: PeakProfile) -> str:
    whose = f"The peak of memory {label(peak.memory)}" if len(timeline.memories) > 1 else "The peak"
    live, where = counted(len(peak.live), Names(timeline.plan.graph).nouns.register), step_text(timeline, peak.step)
    rest = "" if uses_arena(timeline.plan.runtime) else ", beside the weights"
    if not rest and timeline.plan.runtime.extra_bytes.get(peak.memory, 0) < 0:
        rest = ", counting padding that the runtime does not allocate"
    return f"{whose} is at {where}, with {size_text(peak.bytes)} in {live}{rest}:"


def _live_lines(timeline: Timeline, peak: PeakProfile, top: int) -> Iterator[str]:
    names = Names(timeline.plan.graph)
    rows = [
        (
            format_size(entry.bytes),
            percent(entry.bytes, peak.bytes),
            label(names.register(entry.span.register), 48),
            label(shape_text(entry.span.register), 40),
            why_live(timeline, entry.span, peak.step),
        )
        for entry in peak.live[:top]
    ]
    if rest := sum(entry.bytes for entry in peak.live[top:]):
        rows.append((format_size(rest), percent(rest, peak.bytes), f"{len(peak.live) - top:,} more", "", ""))
    return columns(rows, 2)


def register_lines(timeline: Timeline, register: Register) -> Iterator[str]:
    names = Names(timeline.plan.graph)
    name, span = label(names.register(register)), timeline.spans.get(register.id)
    if span is None:
        yield f"{name} lies outside the arena, as weights do. It takes {size_text(register.bytes)}."
        return
    if span.register is not register:
        yield f"{name} is a view, and lies in the bytes of this {names.nouns.register}:"
    yield from _describe_register(timeline, span, names)


def _describe_register(timeline: Timeline, span: LiveRange, names: Names) -> Iterator[str]:
    def name_of(register: Register | str) -> str:
        return label(names.register(register))

    def names_of(spans: Iterable[LiveRange]) -> str:
        return _join([name_of(span.register) for span in spans])

    register, peak = span.register, peak_of(timeline, span.register.memory)
    before, after = neighbours(timeline, span)
    overwriters = [other for other in timeline.memories[register.memory] if other.overwrites == register.id]
    parts = [other for other in timeline.memories[register.memory] if register.id in other.part_of]
    parts.sort(key=lambda part: part.offset)
    at_peak = next((entry.bytes for entry in peak.live if entry.span is span), 0)
    last = max(span.upper - 1, span.last_use)
    sharing = "not shared" if span.block == NOT_SHARED else f"mem_shared_id {span.block}"
    memory = label(memory_words(register.memory, timeline.memories))
    facts = {
        "id": "" if names.register(register) == register.id else label(register.id),
        "shape": label(shape_text(register)),
        "size": register_size_text(span),
        "place": f"bytes {span.offset:,} to {span.offset + span.size:,} of {memory}, {sharing}",
        "live": f"from {step_text(timeline, span.lower)} to {step_text(timeline, last)}"
        + (f": {HOLD_REASONS[span.hold]}" if span.hold else ""),
        "written by": "none" if span.writer is None else step_text(timeline, span.writer),
        "used by": _join([step_text(timeline, user) for user in span.users]) or "none",
        "views": _join([name_of(view) for view in span.views]),
        "in place on": "" if span.overwrites is None else name_of(timeline.spans[span.overwrites].register),
        "overwritten by": names_of(overwriters),
        "overlaps": _join([f"{size_text(n)} of {name_of(name)}" for name, n in span.overlaps.items()]),
        "overlapped by": names_of([other for other in after if register.id in other.overlaps]),
        "part of": _join([f"{name_of(name)} at byte {at:,}" for name, at in span.part_of.items()]),
        "parts": _join([f"{name_of(part.register)} at byte {part.part_of[register.id]:,}" for part in parts]),
        "takes bytes from": names_of(before) or "nothing",
        "leaves bytes to": names_of(after) or "nothing",
        "at the peak": f"{percent(at_peak, peak.bytes)} of it; {why_live(timeline, span, peak.step)}"
        if at_peak
        else f"its bytes are counted as those of another {names.nouns.register} that lies on them"
        if (span.part_of or parts) and span.lower <= peak.step < span.upper
        else "not live, so shrinking it does not lower the peak",
    }
    yield label(names.register(register), 200)
    yield from columns([item for item in facts.items() if item[1]], 0)


def register_size_text(span: LiveRange) -> str:
    register = span.register
    copies = f", {register.register_num:,} copies" if register.register_num > 1 else ""
    return size_text(register.bytes) + copies + (f", and {span.padding:,} B of padding" if span.padding else "")


def ctrl_text(timeline: Timeline, source: int, target: int, lag: int) -> str:
    when = f" of {counted(lag, 'iteration')} before" if lag else ""
    return f"{step_text(timeline, target)} waits for {step_text(timeline, source)}{when}"


def _join(texts: Sequence[str]) -> str:
    rest = f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + rest
