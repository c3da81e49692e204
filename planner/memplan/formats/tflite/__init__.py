"""TFLite models, as TFLite Micro runs them."""

from memplan.formats import Format
from memplan.model.registry import ALL_CHANGES, COPIES, TASKS, imported_late

IDENTIFIER = b"TFL3"

FORMAT = Format(
    id="tflite",
    title="a TFLite model",
    suffixes=(".tflite",),
    recognises=lambda data: data[4:8] == IDENTIFIER,
    read=imported_late("memplan.formats.tflite.reading:read_source"),
    write=imported_late("memplan.formats.tflite.writing:write_back"),
    expresses=ALL_CHANGES - {TASKS, COPIES},
    is_written_back=True,
    exported_by="a TFLite converter",
)
