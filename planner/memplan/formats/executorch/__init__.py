"""ExecuTorch programs, which hold the offset of every tensor that the runtime does not get from elsewhere."""

from memplan.formats import Format
from memplan.model.registry import ALL_CHANGES, COPIES, TASKS, imported_late

FORMAT = Format(
    id="executorch",
    title="an ExecuTorch program",
    suffixes=(".pte",),
    # Any version is recognised, so that a newer one is refused by name. No text has a zero among its first bytes.
    recognises=lambda data: data[3:6] == b"\0ET" and data[6:8].isdigit(),
    read=imported_late("memplan.formats.executorch.reading:read_source"),
    write=imported_late("memplan.formats.executorch.writing:write_back"),
    expresses=ALL_CHANGES - {TASKS, COPIES},
    is_written_back=True,
    exported_by="ExecuTorch",
)
