"""The conflict graph in DOT: registers that are live together are joined, and a colour is a mem_shared_id."""

from itertools import combinations

from memplan.analysis.layers import register_name
from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import LiveRange, Timeline
from memplan.util.units import format_size
from memplan_viz.dot.styles import block_colour, dot_label, new_chart
from memplan_viz.text.labels import label

_MOST_REGISTERS, _NEIGHBOURHOOD = 40, 24
_MOST_AT_PEAK = 8  # those at the peak are all joined to each other, which soon hides the rest


def conflict_graph(timeline: Timeline, peak: PeakProfile) -> str:
    sharing = [span for spans in timeline.memories.values() for span in spans if span.chain is not None]
    shown, caption = sharing, "Registers that may share"
    if len(sharing) > _MOST_REGISTERS:
        here = [span for span in sharing if span.register.memory == peak.memory] or sharing
        ranked = sorted(here, key=lambda span: (_distance(span, peak.step), -span.size))
        at_peak = sum(not _distance(span, peak.step) for span in ranked)
        shown = (ranked[: min(at_peak, _MOST_AT_PEAK)] + ranked[at_peak:])[:_NEIGHBOURHOOD]
        caption = f"{len(shown)} registers around the peak, of {len(sharing):,} that may share"
    legend = "A line joins two of one chain that are live together; colour and # give the mem_shared_id."
    chart = new_chart("conflicts", directed=False, label=dot_label(caption, legend, " "), layout="neato")
    chart.attr(overlap="false", sep="+8", outputorder="edgesfirst", start="1")
    for index, span in enumerate(shown):
        name = register_name(span.register)
        chart.node(
            f"r{index}",
            dot_label(label(name, 24), f"{format_size(span.size)} · #{span.block}"),
            tooltip=dot_label(name, f"{span.size:,} B"),
            fillcolor=block_colour(span.block),
            style="filled,rounded",
        )
    for (i, one), (j, other) in combinations(enumerate(shown), 2):
        if _conflict(one, other):
            chart.edge(f"r{i}", f"r{j}", color="#aab3bf", len="1.6")
    return str(chart.source)


def _distance(span: LiveRange, step: int) -> int:
    return max(span.lower - step, step - span.upper + 1, 0)


def _conflict(one: LiveRange, other: LiveRange) -> bool:
    if (one.register.memory, one.chain) != (other.register.memory, other.chain):
        return False
    return any(a.lower < b.upper and b.lower < a.upper for a in one.parts() for b in other.parts())
