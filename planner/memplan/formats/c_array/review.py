"""What the user must still see to, once a C array has been written back."""

import re
from collections.abc import Iterator

from memplan.formats.c_array.alignment import alignment_of
from memplan.formats.c_array.arrays import ModelArray, find_array
from memplan.formats.c_array.lengths import other_mentions, stated_lengths
from memplan.formats.c_array.settings import has_settings, without_settings
from memplan.formats.c_array.source import comments, line_at, source_text
from memplan.formats.tflite.model import ALIGNMENT
from memplan.model.graph import Origin
from memplan.util.errors import listed, quoted


def review_output(origin: Origin, written: bytes) -> list[str]:
    if origin.wrapper is None:
        return []
    text = source_text(origin.wrapper.data)
    old, new = find_array(without_settings(text)), find_array(written)
    notes = [*_alignment_notes(new), *_length_notes(old, new.length)]
    if _has_comments(old) and not _has_comments(new):
        notes.append("The comments between the array's bytes were left out, since the bytes have changed.")
    if has_settings(text) and not has_settings(written):
        notes.append(
            "The comment at the end of the input held the old plan's settings, so it was left out. "
            "Give --target to write a new one."
        )
    return notes


def _has_comments(array: ModelArray) -> bool:
    return any(comments(array.text, array.elements.start, array.elements.stop))


def _alignment_notes(array: ModelArray) -> Iterator[str]:
    if (alignment := alignment_of(array)) and alignment % ALIGNMENT == 0:
        return
    found = f"aligns {array.title} to only {alignment} B" if alignment else f"shows no alignment for {array.title}"
    yield (
        f"The file {found}. Kernels read weights straight from it, "
        "and misaligned reads are slow or crash on some chips; "
        f"declare it with alignas({ALIGNMENT})."
    )


def _length_notes(old: ModelArray, length: int) -> Iterator[str]:
    if length == old.length:
        return
    headers = re.findall(rb'#[ \t]*+include[ \t]*+"([^"\r\n]+)"', old.text[: old.elements.start])
    example = f", such as {listed((name.decode(errors='replace') for name in headers), 3)}," if headers else ""
    yield (
        f"The array now has {length:,} bytes, not {old.length:,}. "
        f"If another file{example} states the old length, correct it there."
    )
    for stated in stated_lengths(old):
        if stated.value is None:
            yield (
                f"The array's declared length was {quoted(stated.label)}, which memplan cannot update, "
                f"so it wrote {length} there."
            )
    for line in list(dict.fromkeys(line_at(old.text, position) for position in other_mentions(old)[:8])):
        yield (
            f"Line {line} of the input also has the number {old.length}, which was kept. If it is the array's length, "
            f"change it to {length}."
        )
