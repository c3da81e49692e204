"""The conflict graph. Registers stand in one column, and the edges are arcs beside it, so that none crosses a box."""

from collections.abc import Sequence
from itertools import combinations

from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import LiveRange
from memplan.util.errors import OutputError, counted
from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.drawing.furniture import Key, add_legend, add_sentence
from memplan_viz.drawing.lettering import short_names
from memplan_viz.drawing.shapes import ACCENT, BAD, FAINT, LABEL_INK, MARGIN, Box, Drawing, Line, Rect, Text

_MOST_REGISTERS, _NEIGHBOURHOOD, _MOST_WITH_ALL, _MOST_MEMORIES = 32, 16, 1000, 2
_MOST_AT_PEAK = 6  # those at the peak are all joined to each other, which soon hides the rest
_ROW, _BOX_WIDTH, _NAME_WIDTH, _BAR_WIDTH = 24, 490, 270, 60
_EDGE = "#8793a3"


def conflict_chart(subject: Subject) -> Drawing:
    members = {peak.memory: _members(subject, peak) for peak in subject.peaks}
    peaks = [peak for peak in subject.peaks if members[peak.memory]] or subject.peaks[:1]
    if not subject.show_all:
        is_small = sum(len(members[peak.memory]) for peak in peaks[:_MOST_MEMORIES]) <= _MOST_REGISTERS
        peaks = peaks[: _MOST_MEMORIES if is_small else 1]
    what = f"a line joins two {subject.noun}s that are live together"
    drawing = panels.start_chart(subject, what, [peak.memory for peak in peaks])
    shown: list[LiveRange] = []
    for peak in peaks:
        panels.add_memory_heading(drawing, subject, peak)
        shown += _add_graph(drawing, subject, peak, members[peak.memory], len(shown))
    keys = [Key("live together in one chain, so they need different bytes", _EDGE, dashes="0")]
    keys += [Key("both live at the peak", ACCENT, dashes="0"), Key("size", FAINT)]
    keys += panels.colour_keys(subject, shown)
    add_legend(drawing, keys + [Key("a fault: on the same bytes", BAD, dashes="0")] * bool(subject.faulty))
    panels.add_omitted_memories(drawing, [peak for peak in subject.peaks if all(peak is not own for own in peaks)])
    return drawing


def _members(subject: Subject, peak: PeakProfile) -> list[LiveRange]:
    return [span for span in subject.timeline.memories[peak.memory] if span.chain is not None or span in subject.faulty]


def _chosen(subject: Subject, peak: PeakProfile, members: Sequence[LiveRange]) -> Sequence[LiveRange]:
    if subject.show_all and len(members) > _MOST_WITH_ALL:
        raise OutputError(
            f"{len(members):,} {subject.noun}s are too many for a conflict graph (the most is {_MOST_WITH_ALL:,}); "
            "leave out --all"
        )
    if subject.show_all or len(members) <= _MOST_REGISTERS:
        return members
    ranked = sorted(members, key=lambda span: (_distance(span, peak.step), -span.size))
    at_peak = sum(not _distance(span, peak.step) for span in ranked)
    faulty = [span for span in subject.faulty if span.register.memory == peak.memory][:_MOST_AT_PEAK]
    near = [*faulty, *ranked[: min(at_peak, _MOST_AT_PEAK)], *ranked[at_peak:]]
    return list(dict.fromkeys(near))[:_NEIGHBOURHOOD]


def _add_graph(
    drawing: Drawing, subject: Subject, peak: PeakProfile, members: Sequence[LiveRange], first: int
) -> list[LiveRange]:
    """Returns the registers that it draws, whose boxes it numbers from `first`."""
    shown = sorted(_chosen(subject, peak, members), key=lambda span: (span.lower, span.upper))
    sharing = f"{counted(len(members), subject.noun)} may share bytes."
    which = "They are" if len(shown) == len(members) else f"These are the {len(shown)} nearest the peak,"
    add_sentence(drawing, sharing + f" {which} in the order in which they become live." * (len(shown) > 1))
    names = short_names({subject.name_of(span): _NAME_WIDTH for span in shown})
    largest = max([1, *(span.size for span in shown)])
    boxes = []
    for index, span in enumerate(shown):
        rect = Rect(MARGIN, drawing.y + 4 + _ROW * index, _BOX_WIDTH, _ROW - 4)
        is_faulty, fill = span in subject.faulty, panels.span_colour(subject, peak, span)
        stroke, name = BAD if is_faulty else FAINT, f"r{first + index}"
        boxes.append(
            Box(rect, fill, stroke, "node", panels.span_tip(subject, span), name, 4, thickness=2 if is_faulty else 0.6)
        )
        bar = Rect(rect.right - _BAR_WIDTH - 6, rect.middle - 4, max(_BAR_WIDTH * span.size / largest, 1), 8)
        drawing.add(
            boxes[-1],
            Text(rect.x + 6, rect.middle, names[subject.name_of(span)], "label", LABEL_INK),
            Text(rect.x + _NAME_WIDTH + 12, rect.middle, f"block {span.block}"[:12], "block", LABEL_INK),
            Text(bar.x - 6, rect.middle, panels.own_size(span), "size", LABEL_INK, "end"),
            Box(bar, FAINT),
        )
    _add_edges(drawing, subject, peak, shown, boxes)
    drawing.y += _ROW * len(shown) + 8
    return shown


def _add_edges(
    drawing: Drawing, subject: Subject, peak: PeakProfile, shown: Sequence[LiveRange], boxes: Sequence[Box]
) -> None:
    live = {entry.span for entry in peak.live}
    faults = {frozenset(subject.spans_of(fault)[:2]) for fault in subject.faults}
    x, edges = MARGIN + _BOX_WIDTH, []
    reach_per_row = min((drawing.right - x) / 0.75 / max(len(shown), 1), 1.2 * _ROW)  # a curve goes 3/4 of the way
    for (i, one), (j, other) in combinations(enumerate(shown), 2):
        is_fault = frozenset((one, other)) in faults
        if is_fault or _conflict(one, other):
            top, bottom, far = boxes[i].rect.middle, boxes[j].rect.middle, x + reach_per_row * (j - i + 1)
            colour = BAD if is_fault else ACCENT if {one, other} <= live else _EDGE
            arc, joins = [(x, top), (far, top), (far, bottom), (x, bottom)], (boxes[i].name, boxes[j].name)
            role, thickness = ("collision", 3) if is_fault else ("conflict", 1)
            edges.append(Line(arc, colour, role, thickness=thickness, joins=joins))
    drawing.add(*sorted(edges, key=lambda edge: (_EDGE, ACCENT, BAD).index(edge.colour)))


def _distance(span: LiveRange, step: int) -> int:
    return max(span.lower - step, step - span.upper + 1, 0)


def _conflict(one: LiveRange, other: LiveRange) -> bool:
    if one.chain != other.chain:
        return False
    return any(a.lower < b.upper and b.lower < a.upper for a in one.parts() for b in other.parts())
