"""Which part of the model each stage runs, as `pipeline` and `graph` print it."""

import shlex
from collections.abc import Iterator, Sequence

from memplan.training.partition.spans import Span
from memplan.util.errors import printable
from memplan_viz.text.terminal import Output, plain_table


def spans_output(spans: Sequence[Span], stages: int) -> Output:
    """`spans` are in the order of the forward pass. If they outnumber the stages, each is a chunk."""
    if len(spans) < 2:
        return
    numbers = [">stage", ">chunk"] if len(spans) > stages else [">stage"]
    rows = (
        [
            *map(str, (index % stages, index // stages)[: len(numbers)]),
            span.starts_at,
            span.ends_with,
            _inside_text(span),
        ]
        for index, span in enumerate(spans)
    )
    yield from ("", plain_table([*numbers, "starts at", "ends with", ""], rows))
    yield from _advice(spans)


def _inside_text(span: Span) -> str:
    return f"starts inside {span.inside}" if span.inside else ""


def _advice(spans: Sequence[Span]) -> Iterator[str]:
    moved = [span.nearest_boundary for span in spans if span.inside]
    if any(moved):
        names = printable(shlex.quote(",".join(span.nearest_boundary or span.starts_at for span in spans[1:])))
        option = f"for the nearest cuts between layers, give --split-at {names}" if all(moved) else "see --split-at."
        yield f"Your job may not be able to cut inside a layer; {option}"
