"""Buffers against throughput: each `register_num`, for the shortest time per iteration under the capacity."""

from memplan.model.registry import COPIES, Pass, imported_late

PASS = Pass(
    name="buffers",
    help="In a pipelined graph, spend spare capacity on more copies of registers, so that it runs faster.",
    changes=COPIES,
    run=imported_late("memplan.passes.buffers.search:choose_copies"),
    price="other numbers of copies",
    check_graph=imported_late("memplan.passes.buffers.search:check_bufferable"),
    shows_in=lambda graph: graph._states("register_num"),
    why_unwritable="it has one copy of each tensor",
)
