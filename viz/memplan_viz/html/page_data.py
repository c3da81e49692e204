"""What the page's script reads. It is in columns, since a large plan has tens of thousands of registers."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from memplan.analysis.layers import step_layers
from memplan.analysis.peaks import PeakProfile, memory_of_step
from memplan.lifetimes.timeline import HOLD_REASONS, LiveRange, Timeline
from memplan.model.graph import Task
from memplan.model.wording import INTERVALS, Names, memory_words
from memplan_viz.charts.arena import KINDS, span_kinds
from memplan_viz.text.labels import label, shape_text

_LONGEST_NAME = 300
_LARGEST_EXACT_NUMBER = 2**53


def plan_data(
    timeline: Timeline, peaks: Sequence[PeakProfile], capacity: Mapping[str, int | None], faulty: Collection[LiveRange]
) -> dict[str, Any]:
    index_of: dict[str | None, int] = {peak.memory: index for index, peak in enumerate(peaks)}
    homes = (memory_of_step(timeline, step) for step in range(len(timeline.steps))) if len(peaks) > 1 else ()
    step_of = {task.id: step for step, task in enumerate(timeline.steps) if task}
    ctrl = [c for c in timeline.plan.ctrl_registers if c.source in step_of and c.target in step_of]
    names = Names(timeline.plan.graph)
    return {
        "mode": timeline.plan.options.mode,
        "noun": names.nouns.register,
        "ctrlNoun": names.ctrl_noun,
        "positionNoun": "time" if names.nouns == INTERVALS else "position",
        "holds": HOLD_REASONS,
        "kinds": list(KINDS),
        "hasTail": timeline.plan.runtime.tail_bytes is not None,
        "stepCount": len(timeline.steps),
        "steps": {
            "name": _column(_task_name(task, names) for task in timeline.steps),
            "position": _column(_number(task.order_in_graph) if task else "start" for task in timeline.steps),
            "op": _column(_name(task.op) if task else "" for task in timeline.steps),
            "chain": _column(_number(task.chain_id) if task else None for task in timeline.steps),
            "layer": _column(map(_name, step_layers(timeline.steps))),
            "path": _column(_name(task.layer) if task else "" for task in timeline.steps),
            "memory": _column([index_of.get(home, -1) for home in homes] or [-1]),
        },
        "ctrl": [(step_of[c.source], step_of[c.target], _number(c.lag), c.reason) for c in ctrl],
        "memories": [_memory_data(timeline, peak, capacity.get(peak.memory), faulty, names) for peak in peaks],
    }


def script_json(data: object) -> str:
    """With no "<", nothing in it can end the script element or open a comment."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _memory_data(
    timeline: Timeline, peak: PeakProfile, capacity: int | None, faulty: Collection[LiveRange], names: Names
) -> dict[str, Any]:
    spans = timeline.memories[peak.memory]
    row_of: dict[str | None, int] = {span.register.id: row for row, span in enumerate(spans)}
    chains = sorted(peak.chains.items(), key=lambda item: -item[1].bytes)
    shown = [names.register(span.register) for span in spans]
    return {
        "name": _name(peak.memory),
        "inWords": _name(memory_words(peak.memory, timeline.memories)),
        "arena": _number(peak.arena),
        "capacity": None if capacity is None else _number(capacity),
        "peak": peak.step,
        "chains": [(_number(chain), own.step, _number(own.bytes)) for chain, own in chains],
        "count": len(spans),
        "faulty": [row for row, span in enumerate(spans) if span in faulty],
        "registers": {
            "name": _column(map(_name, shown)),
            "id": _column(_name(s.register.id) * (s.register.id != name) for s, name in zip(spans, shown, strict=True)),
            "shape": _column(_name(shape_text(span.register)) for span in spans),
            "offset": _column(_number(span.offset) for span in spans),
            "size": _column(_number(span.size) for span in spans),
            "padding": _column(_number(span.padding) for span in spans),
            "copies": _column(_number(span.register.register_num) for span in spans),
            "block": _column(_number(span.block) for span in spans),
            "chain": _column(None if span.chain is None else _number(span.chain) for span in spans),
            "kind": _column(map(list(KINDS).index, span_kinds(spans))),
            "hold": _column(span.hold for span in spans),
            "input": _column(int(span.is_input) for span in spans),
            "lower": _column(span.lower for span in spans),
            "upper": _column(span.upper for span in spans),
            "writer": _column(-1 if span.writer is None else span.writer for span in spans),
            "users": _column(span.users for span in spans),
            "overwrites": _column(row_of.get(span.overwrites, -1) for span in spans),
            "views": _column([_name(names.register(view)) for view in span.views] for span in spans),
            "partOf": _column([(row_of[name], _number(at)) for name, at in span.part_of.items()] for span in spans),
            "overlaps": _column([(row_of[name], _number(n)) for name, n in span.overlaps.items()] for span in spans),
            "gaps": _column([gap[:2] for gap in span.gaps] for span in spans),
            "parts": _column(map(_parts, spans)),
        },
    }


def _parts(span: LiveRange) -> list[list[int | str]] | None:
    return [list(map(_number, part)) for part in span.parts()] if span.gaps else None


def _task_name(task: Task | None, names: Names) -> str:
    """Empty where the name would only repeat the time."""
    if task is None:
        return "the start"
    return "" if names.nouns == INTERVALS else _name(names.task(task))


def _name(text: str | None) -> str:
    return label(text or "", _LONGEST_NAME)


def _number(value: int) -> int | str:
    """JavaScript would round a larger one."""
    return value if abs(value) <= _LARGEST_EXACT_NUMBER else str(value)


def _column(values: Iterable[object]) -> object:
    items = list(values)
    return {"all": items[0]} if items and items.count(items[0]) == len(items) else items
