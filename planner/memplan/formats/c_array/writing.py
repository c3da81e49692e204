"""Puts a planned model back into its source, or into a new file."""

import re
from pathlib import Path

from memplan.formats import original_of
from memplan.formats.c_array.arrays import ModelArray, find_array, read_bytes
from memplan.formats.c_array.layout import Layout, layout_of, set_in_lines
from memplan.formats.c_array.lengths import stated_lengths
from memplan.formats.c_array.settings import with_settings, without_settings
from memplan.formats.c_array.source import source_text
from memplan.formats.tflite.model import ALIGNMENT
from memplan.formats.tflite.writing import write_back
from memplan.model.plans import Plan
from memplan.util.errors import InternalError

_INCLUDED_SUFFIXES = (".hpp", ".inc")
_ALIGNAS_IN_C = "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n"
# Without `extern`, a constant in C++ cannot be seen from another file.
_COMPILED = """\
/* A TFLite model, planned by memplan. To use it in another file, copy the two extern lines there. */
{include}
extern const unsigned char {name}[];
extern const unsigned int {name}_len;

alignas({alignment}) const unsigned char {name}[] = {{
  {elements}
}};
const unsigned int {name}_len = {length};
"""
_INCLUDED = """\
/* A TFLite model, planned by memplan. Include this in one source file. */
{include}
alignas({alignment}) static const unsigned char {name}[] = {{
  {elements}
}};
static const unsigned int {name}_len = {length};
"""


def write_array(plan: Plan, path: Path) -> bytes:
    origin, model = original_of(plan), write_back(plan, path)
    if origin.wrapper is None:
        text = _new_source(model, path)
    else:
        text = _edited_source(find_array(without_settings(source_text(origin.wrapper.data))), origin.data, model)
    text = with_settings(text, plan.runtime)
    if read_bytes(find_array(text)) != model:
        raise InternalError("the C array would not hold the planned model, so it was not written")
    return text


def _new_source(model: bytes, path: Path) -> bytes:
    """The prefix keeps the name clear of keywords, of a leading digit, and of the firmware's own `model`."""
    stem, _, _ = path.name.partition(".")
    name = "g_" + (re.sub(r"[^A-Za-z0-9]+", "_", stem.removeprefix("g_")).strip("_") or "model")
    template = _INCLUDED if path.name.lower().removesuffix(".gz").endswith(_INCLUDED_SUFFIXES) else _COMPILED
    elements = set_in_lines(model, Layout()).decode()
    fields = {"name": name, "elements": elements, "length": len(model), "alignment": ALIGNMENT}
    return template.format(include=_ALIGNAS_IN_C, **fields).encode()


def _edited_source(array: ModelArray, old: bytes, new: bytes) -> bytes:
    edits = [] if new == old else [(array.elements, set_in_lines(new, layout_of(array)))]
    for stated in stated_lengths(array):
        # A bound that another file defines becomes a number too: C only warns as it drops the bytes past a bound.
        if (len(old) if stated.value is None else stated.value) != len(new):
            edits.append((stated.place, stated.restated(array.text, len(new))))
    pieces, position = [], 0
    for place, replacement in sorted(edits, key=lambda edit: edit[0].start):
        pieces += [array.text[position : place.start], replacement]
        position = place.stop
    return b"".join([*pieces, array.text[position:]])
