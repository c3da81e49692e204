"""The name of a tile, which says what part of which tensor of the untiled model it holds."""

import re
from typing import NamedTuple

from memplan.formats.tflite.model import Key

_AXES = {"rows": 1, "channels": 3}
_NAME = re.compile(r"\(t(\d{1,9}), (rows|channels) (-?\d{1,9}):(\d{1,9})(?:, (\w+))?\)$")


class TileOf(NamedTuple):
    key: Key
    axis: int
    span: range
    role: str  # empty for a layer's own result; the others are copies


def tile_name(name: str, key: Key, axis: int, span: range, role: str = "") -> str:
    """A layer's own result has no `role`. The converter joins several names with ";", and the first is enough."""
    unit = next(unit for unit, own in _AXES.items() if own == axis)
    return f"{name.partition(';')[0]} ({key.id}, {unit} {span.start}:{span.stop}{f', {role}' if role else ''})".lstrip()


def tile_of(name: str) -> TileOf | None:
    found = _NAME.search(name)
    return (
        TileOf(Key(0, int(found[1])), _AXES[found[2]], range(int(found[3]), int(found[4])), found[5] or "")
        if found
        else None
    )
