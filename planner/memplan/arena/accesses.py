"""Which bytes each step of a pattern run writes and checks, and which value they must hold."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from memplan.arena.copies import Copies, Range
from memplan.arena.schedule import TASK, ActorStep, StepSchedule, may_share, updaters_of, used_by
from memplan.model.graph import Task

_SHRUNK_BYTES = 64  # the most that is left of a stretch in which no register starts or ends


class Access(NamedTuple):
    register: str
    memory: str
    begin: int
    end: int
    value: int  # another number for each register, each time that it is written or updated


class StepAccesses(NamedTuple):
    """A kernel may read any input after it has written any output, so only those that it replaces are checked first."""

    replaces: Sequence[Access] = ()
    writes: Sequence[Access] = ()
    reads: Sequence[Access] = ()


class _ActorUse(NamedTuple):
    """What one actor does with one root."""

    held: Range  # the bytes that hold its value while the actor runs
    fresh: Sequence[Range]  # those of them that held none before


def list_accesses(schedule: StepSchedule, iterations: int) -> list[StepAccesses]:
    """Those of each step of each iteration; then the first writes of the state, and the last check of it."""
    builder = _AccessBuilder(schedule)
    steps = [builder.accesses_of(step, iteration) for iteration in range(iterations) for step in schedule.steps]
    return [*steps, StepAccesses(writes=builder.state(0)), StepAccesses(reads=builder.state(iterations))]


class _AccessBuilder:
    def __init__(self, schedule: StepSchedule) -> None:
        self.schedule = schedule
        self.updaters = updaters_of(schedule)
        self.copies = Copies(schedule)
        self.values: dict[tuple[str, int, int], int] = {}
        self.uses: list[dict[str, _ActorUse]] = [{} for _ in schedule.actors]
        self.chains = defaultdict(list)
        for index, actor in enumerate(schedule.actors):
            if actor.kind == TASK:
                self.chains[actor.task.chain_id].append(index)
        for root in schedule.users:
            if not schedule.spans[root].root.external and schedule.spans[root].pitch:
                for index, use in self._uses_of(root):
                    self.uses[index][root] = use
        self.replaced = [_replaced_roots(schedule, actor.task) for actor in schedule.actors]
        # Updates are counted only where each user can tell how many went before it.
        self.counted = {
            root: updaters
            for root, updaters in self.updaters.items()
            if len({schedule.actors[user].runs for user in schedule.users[root]} | self._own_rate(root)) == 1
        }

    def _own_rate(self, root: str) -> set[int]:
        return set() if root in self.schedule.writer else {1}

    def accesses_of(self, step: ActorStep, iteration: int) -> StepAccesses:
        replaces, writes, reads = [], [], []
        task = self.schedule.actors[step.actor].task
        updated = {self.schedule.spans[name].root.id for name in task.updates}
        for root, (held, fresh) in self.uses[step.actor].items():
            epoch, updaters = self.schedule.epoch(root, step, iteration), self.counted.get(root, ())
            earlier = 0 if root in self.schedule.writer else iteration * len(updaters)
            before, after = (earlier + count(updaters, step.actor) for count in (bisect_left, bisect_right))
            read = self.copies.read.get((step.actor, root)) or _subtract_ranges(held, fresh)
            pieces = (piece for part in read for piece in self.copies.pieces(root, part))
            kept = [self._access(root, (begin, end), epoch, before, origin) for begin, end, origin in pieces]
            if root in self.replaced[step.actor]:
                replaces += kept
            elif root in updated:
                replaces += kept
                writes.append(self._access(root, held, epoch, after))
            else:
                reads += kept
                for begin, end, origin in (piece for part in fresh for piece in self.copies.pieces(root, part)):
                    # A copy onto itself writes nothing, and must find its bytes there.
                    (writes if origin == root else reads).append(
                        self._access(root, (begin, end), epoch, before, origin)
                    )
        return StepAccesses(replaces, [access for access in writes if access.begin < access.end], reads)

    def state(self, iteration: int) -> list[Access]:
        return [
            self._access(name, (0, span.root.bytes), 0, iteration * len(self.counted.get(name, ())))
            for name, span in self.schedule.spans.items()
            if span.register is span.root and span.pitch and not (span.root.external or name in self.schedule.writer)
        ]

    def _access(self, root: str, part: Range, epoch: int, updates: int, origin: str | None = None) -> Access:
        span = self.schedule.spans[root]
        start = span.offset + epoch % span.copies * span.pitch
        value = self.values.setdefault((root if origin is None else origin, epoch, updates), len(self.values))
        return Access(root, span.root.memory, start + part[0], start + part[1], value)

    def _uses_of(self, root: str) -> Iterator[tuple[int, _ActorUse]]:
        """A view keeps the whole of its base alive, so its users check it all."""
        schedule, users, register = self.schedule, self.schedule.users[root], self.schedule.spans[root].root
        if not self._has_gaps(root):
            whole = (0, register.bytes)
            for user in users:
                yield user, _ActorUse(whole, [whole] if schedule.writer.get(root) == user else [])
            return
        chain = self.chains[schedule.actors[users[0]].task.chain_id]
        members = chain[bisect_left(chain, users[0]) : bisect_right(chain, users[-1])]
        ranks = [schedule.actors[member].task.order_in_graph for member in members]
        held = [(0, register.bytes)] * len(members)
        for gap in register.gaps:
            for place in range(bisect_left(ranks, gap.lower), bisect_left(ranks, gap.upper)):
                held[place] = (gap.begin, gap.end)
        for member, before, now, after in zip(members, [(0, 0), *held], held, [*held[1:], None], strict=False):
            if before != now or now != after or member in users:
                yield member, _ActorUse(now, _subtract_ranges(now, [before]))

    def _has_gaps(self, root: str) -> bool:
        schedule = self.schedule
        if not schedule.spans[root].root.gaps or schedule.plan.graph.execution != "sequential":
            return False
        users = [schedule.actors[user] for user in schedule.users[root]]
        local = all(user.kind == TASK and user.task.chain_id == users[0].task.chain_id for user in users)
        return local and may_share(schedule.spans[root])


def _subtract_ranges(whole: Range, parts: Sequence[Range]) -> list[Range]:
    """`parts` are in order."""
    left, (begin, end) = [], whole
    for part in parts:
        if part[0] < part[1]:
            left.append((begin, min(part[0], end)))
            begin = max(begin, part[1])
    return [(low, high) for low, high in (*left, (begin, end)) if low < high]


def _replaced_roots(schedule: StepSchedule, task: Task) -> set[str]:
    """Operands that a result lies on as the graph allows: exactly, or far enough below."""
    spans, sources, only_read = schedule.spans, [], set(task.reads).difference(task.updates)
    for name in task.writes:
        result, placement = spans[name], schedule.plan.placements.get(name)
        if placement is None or result.register is not result.root:
            continue
        source = placement.overwrites
        if source is not None and source in result.root.may_overwrite and spans[source].offset == result.offset:
            sources.append((result, source))
        for source, distance in dict(sorted(result.root.may_overlap)).items():  # of two claims, the stricter
            base = spans[spans[source].root.id]
            if source in only_read and result.offset + distance <= spans[source].offset and base.offset < result.end:
                sources.append((result, source))
    return {
        spans[source].root.id
        for result, source in sources
        if spans[source].root.memory == result.root.memory
        and all(other == source or spans[other].root is not spans[source].root for other in used_by(task))
    }


def boundaries(steps: Sequence[StepAccesses]) -> dict[str, list[int]]:
    """By memory: 0, and each address at which an access begins or ends."""
    found: dict[str, set[int]] = defaultdict(lambda: {0})
    for work in steps:
        for accesses in work:
            for access in accesses:
                found[access.memory].update((access.begin, access.end))
    return {memory: sorted(addresses) for memory, addresses in found.items()}


def shrink_accesses(steps: Sequence[StepAccesses]) -> tuple[list[StepAccesses], dict[str, dict[int, int]]]:
    """The same work in less memory, and the new address of each boundary. Two accesses overlap just if they did."""
    moved = {}
    for memory, addresses in boundaries(steps).items():
        lengths = (min(high - low, _SHRUNK_BYTES) for low, high in pairwise(addresses))
        moved[memory] = dict(zip(addresses, accumulate(lengths, initial=0), strict=True))

    def move(access: Access) -> Access:
        return access._replace(begin=moved[access.memory][access.begin], end=moved[access.memory][access.end])

    return [StepAccesses(*(list(map(move, accesses)) for accesses in work)) for work in steps], moved
