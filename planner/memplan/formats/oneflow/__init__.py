"""OneFlow Plans: the layouts of 0.9, 1.0 and 2018, as text or binary."""

import re
from dataclasses import replace

from memplan.formats import Format
from memplan.formats.files import text_start
from memplan.model.registry import ALL_CHANGES, TASKS, imported_late

_TEXT_START = re.compile(r"\s*+(?:#[^\n]*+\s*+)*(?:task|block_chunk_list|job_confs)\s*:?\s*[{<\[]")
_CONTROL_BYTES = re.compile(r"[\x00-\x08\x0e-\x19]")

TEXT = Format(
    id="oneflow-text",
    title="a OneFlow Plan in text",
    suffixes=(".txt", ".pb"),
    recognises=lambda data: bool(_TEXT_START.match(text_start(data))),
    is_guessed=True,
    read=imported_late("memplan.formats.oneflow.stored:read_source"),
    write=imported_late("memplan.formats.oneflow.writing:write_back"),
    expresses=ALL_CHANGES - {TASKS},
    is_written_back=True,
    encoding_of="oneflow",
)
BINARY = replace(
    TEXT,
    id="oneflow-binary",
    title="a OneFlow Plan in binary",
    suffixes=(".pb", ".txt"),
    recognises=lambda data: data.startswith(b"\n") and bool(_CONTROL_BYTES.search(text_start(data, 1024)[:256])),
)
