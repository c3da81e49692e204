"""What `copy_of` means for a pattern run: a copy onto itself keeps its source's pattern, and a copier reads only runs.

The rule is stated here anew, so that a run is a second opinion.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memplan.arena.schedule import TASK, StepSchedule, may_share, used_by
from memplan.model.graph import Task

Range = tuple[int, int]  # of bytes in a register


class Piece(NamedTuple):
    """Bytes of a root that hold the pattern of `origin`, which is that root itself unless they were never moved."""

    begin: int
    end: int
    origin: str


class Copies:
    def __init__(self, schedule: StepSchedule) -> None:
        self._spans = schedule.spans
        self._pieces: dict[str, list[Piece]] = {}
        self.read: dict[tuple[int, str], list[Range]] = {}  # by actor and root, where it only copies from that
        has_claims = any(register.copy_of for register in schedule.plan.graph.registers)
        self._steady = _steady_roots(schedule) if has_claims else set()
        for index, actor in enumerate(schedule.actors if self._steady else ()):
            self._add_task(index, actor.task)

    def pieces(self, root: str, within: Range) -> list[Piece]:
        begin, end = within
        if root not in self._pieces:
            return [Piece(begin, end, root)]
        cut = (Piece(max(piece.begin, begin), min(piece.end, end), piece.origin) for piece in self._pieces[root])
        return [piece for piece in cut if piece.begin < piece.end]

    def _add_task(self, index: int, task: Task) -> None:
        spans, copied, claimed = self._spans, defaultdict(list), set()
        for result in (spans[name] for name in task.writes):
            unmoved = []
            for name, offset in result.register.copy_of:
                source, root = spans[name], spans[spans[name].root.id]
                begin, end = max(offset, 0), min(offset + source.register.bytes, result.register.bytes)
                shift = offset - (source.offset - root.offset)  # from a byte of the root to the same of the result
                claimed.add(name)
                copied[root.register.id].append((begin - shift, end - shift))
                is_steady = {result.register.id, root.register.id} <= self._steady
                if is_steady and (result.root.memory, result.offset + offset) == (root.root.memory, source.offset):
                    inherited = self.pieces(root.register.id, (begin - shift, end - shift))
                    unmoved += [Piece(piece.begin + shift, piece.end + shift, piece.origin) for piece in inherited]
            if unmoved:
                self._pieces[result.root.id] = list(_filled_in(sorted(unmoved), result.root.bytes, result.root.id))
        others = {spans[name].root.id for name in used_by(task) if name not in claimed}
        self.read |= {
            (index, root): runs for root, runs in copied.items() if root in self._steady and root not in others
        }


def _filled_in(pieces: Sequence[Piece], size: int, root: str) -> Iterator[Piece]:
    reach = 0
    for piece in pieces:
        yield from (Piece(reach, piece.begin, root), piece)
        reach = piece.end
    yield Piece(reach, size, root)


def _steady_roots(schedule: StepSchedule) -> set[str]:
    """Those that are written once, are never changed, and stay within one sequential chain that is not exclusive."""
    graph, spans = schedule.plan.graph, schedule.spans
    if graph.execution != "sequential":
        return set()
    barred = {span.root.id for span in spans.values() if not may_share(span) or span.register.gaps}
    for task in graph.tasks:
        filled = (name for name in task.writes if spans[name].register.view_of not in (None, *task.reads))
        barred.update(spans[name].root.id for name in (*task.updates, *filled))
    exclusive, steady = {chain for group in graph.exclusive_chains for chain in group}, set()
    for root, users in schedule.users.items():
        chains = {schedule.actors[user].task.chain_id for user in users if schedule.actors[user].kind == TASK}
        if root not in barred and root in schedule.writer and len(chains) == 1 and chains.isdisjoint(exclusive):
            steady.add(root)
    return steady
