"""A TFLite model as an array in C or C++ source, which is how firmware keeps it."""

import re

from memplan.formats import Format, tflite
from memplan.formats.files import text_start
from memplan.model.registry import imported_late

_START_BYTES = 1 << 16
_JSON = re.compile(rb"\s*+(?:\{|\[(?!\[\s*[a-z]))")  # [[ and a word start an attribute
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_C = re.compile(
    rb"^[ \t]*+#(?:include|define|pragma|ifndef)\b|\bextern\b[^;]{1,300};|\][\w\s()]{0,200}+=\s*+(?:\{|\Z|;)",
    re.MULTILINE,
)


def _recognises(data: bytes) -> bool:
    """Also source that holds no model, so that the message can say what it lacks."""
    start = text_start(data, _START_BYTES)
    if _JSON.match(text := start.encode()):
        return False
    from memplan.formats.c_array.arrays import model_starts
    from memplan.formats.c_array.source import code_of
    from memplan.formats.csv.intervals import looks_like_csv

    if _JSON.match(code := code_of(text)) or _CONTROL_BYTES.search(code[:4096]):
        return False
    return bool(_C.search(code) or model_starts(code)) and not looks_like_csv(start)


def _holds_a_model(data: bytes) -> bool:
    from memplan.formats.c_array.arrays import model_starts
    from memplan.formats.c_array.source import code_of, source_text

    return bool(model_starts(code_of(source_text(data))))


FORMAT = Format(
    id="c-array",
    title="a C array",
    suffixes=(".cc", ".cpp", ".c", ".h", ".hpp", ".inc"),
    other_output_suffixes=(".cpp", ".c", ".hpp", ".inc"),
    recognises=_recognises,
    is_guessed=True,
    is_model=_holds_a_model,
    read=imported_late("memplan.formats.c_array.reading:read_source"),
    write=imported_late("memplan.formats.c_array.writing:write_array"),
    review_output=imported_late("memplan.formats.c_array.review:review_output"),
    expresses=tflite.FORMAT.expresses,
    is_written_back=True,
    holds=tflite.FORMAT,
    unwrap=imported_late("memplan.formats.c_array.reading:unwrap"),
)
