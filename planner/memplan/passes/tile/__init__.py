"""Tiling: runs of a TFLite model's layers are computed in strips of rows, or in groups of channels."""

from typing import TYPE_CHECKING

from memplan.model.registry import MODEL, Pass, imported_late

if TYPE_CHECKING:
    from memplan.model.graph import Graph


def _is_tflite(graph: "Graph") -> bool:
    from memplan.formats.tflite import FORMAT  # late, or --help would wait for NumPy

    return graph.origin is not None and graph.origin.format_id == FORMAT.id


PASS = Pass(
    name="tile",
    help="Compute a TFLite model's large layers a few rows at a time. This adds operators, all of which TFLite Micro "
    "already has.",
    changes=MODEL,
    run=imported_late("memplan.passes.tile.search:tile_model"),
    applies_to=_is_tflite,
    obstacle=imported_late("memplan.passes.tile.search:why_not_tiled"),
)
