"""Which task and register of one plan is which of another.

Exporters number what they write, so an id may be new for the same thing, or the same for another. There are thus two
ways to match, by name first and by structure first, and the caller keeps the one that needs fewer changes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from memplan.analysis.compare.footprint import Buffer, Footprint
from memplan.lifetimes.index import START

Keys = Sequence[Hashable]  # one for each step

_MOST_PAIRS_TO_ALIGN = 1_000_000  # alignment is quadratic at best
_BUFFER_KEY_COUNT = 5  # the keys that `_buffer_key` offers


class Matching(NamedTuple):
    steps: dict[int, int]  # from new to old
    buffers: dict[Buffer, Buffer]  # from new to old


class _StepKeys(NamedTuple):
    name: Keys
    whole: Keys  # all that comes before and after a step, with sizes
    topology: Keys  # the same without sizes
    upstream: Keys
    downstream: Keys
    own: Keys
    results: Keys
    op: Keys


def find_matchings(old: Footprint, new: Footprint) -> Iterator[Matching]:
    numbers: dict[Hashable, int] = {}
    before, after = _step_keys(old, numbers), _step_keys(new, numbers)
    by_structure = ("whole", "topology", "upstream", "downstream")
    for order in (("name", *by_structure), by_structure):
        steps: dict[int, int] = {}
        for kind in order:
            _pair_equals(steps, getattr(before, kind), getattr(after, kind))
        for kind in ("own", "results", "op"):
            _align(steps, getattr(before, kind), getattr(after, kind))
        yield Matching(steps, _match_buffers(old, new, steps))


def _step_keys(footprint: Footprint, numbers: dict[Hashable, int]) -> _StepKeys:
    ops = [step.task.op for step in footprint.steps]
    own = [(step.task.op, _sizes(step.reads), _sizes(step.writes)) for step in footprint.steps]
    sources = [[buffer.first for buffer in step.reads if buffer.first != START] for step in footprint.steps]
    readers = [[user for buffer in step.writes for user in buffer.users[1:]] for step in footprint.steps]
    forward = range(len(ops))
    upstream, downstream = _fold(own, sources, forward, numbers), _fold(own, readers, forward[::-1], numbers)
    topology = zip(_fold(ops, sources, forward, numbers), _fold(ops, readers, forward[::-1], numbers), strict=True)
    names = [(step.name, step.task.op) for step in footprint.steps]
    whole = list(zip(upstream, downstream, strict=True))
    results = [(op, written) for op, _, written in own]
    return _StepKeys(names, whole, list(topology), upstream, downstream, own, results, ops)


def _sizes(buffers: Sequence[Buffer]) -> Hashable:
    return tuple(sorted((buffer.register.memory, buffer.bytes) for buffer in buffers))


def _fold(own: Keys, neighbours: Sequence[Sequence[int]], order: range, numbers: dict[Hashable, int]) -> list[int]:
    """A number for each step, equal for two steps only if all that they reach through `neighbours` is alike."""
    result = [0] * len(own)
    for step in order:
        key = own[step], tuple(sorted(result[other] for other in neighbours[step]))
        result[step] = numbers.setdefault(key, len(numbers))
    return result


def _unmatched(steps: dict[int, int], before: Keys, after: Keys) -> tuple[list[int], list[int]]:
    taken = set(steps.values())
    return [s for s in range(len(before)) if s not in taken], [s for s in range(len(after)) if s not in steps]


def _pair_equals(steps: dict[int, int], before: Keys, after: Keys) -> None:
    """Steps with one key are paired in running order."""
    olds, news = _unmatched(steps, before, after)
    waiting: dict[Hashable, list[int]] = defaultdict(list)
    for step in reversed(olds):
        waiting[before[step]].append(step)
    for step in news:
        if candidates := waiting.get(after[step]):
            steps[step] = candidates.pop()


def _align(steps: dict[int, int], before: Keys, after: Keys) -> None:
    """What lies between two edits is paired as a text diff pairs lines."""
    olds, news = _unmatched(steps, before, after)
    if len(olds) * len(news) > _MOST_PAIRS_TO_ALIGN:
        _pair_equals(steps, before, after)
        return
    matcher = SequenceMatcher(None, [before[s] for s in olds], [after[s] for s in news], autojunk=False)
    for old, new, length in matcher.get_matching_blocks():
        steps.update(zip(news[new : new + length], olds[old : old + length], strict=True))


def _match_buffers(old: Footprint, new: Footprint, steps: dict[int, int]) -> dict[Buffer, Buffer]:
    """A buffer follows its writer. One whose writer has no match follows its name, or else its first reader."""
    pairs: dict[Buffer, Buffer] = {}
    taken: set[Buffer] = set()
    for kind in range(_BUFFER_KEY_COUNT):
        waiting: dict[Hashable, list[Buffer]] = defaultdict(list)
        for buffer in reversed(old.buffers):
            if buffer not in taken:
                waiting[_buffer_key(buffer, None, kind)].append(buffer)
        for buffer in new.buffers:
            if buffer not in pairs and (found := waiting.get(_buffer_key(buffer, steps, kind))):
                pairs[buffer] = found.pop()
                taken.add(pairs[buffer])
    return pairs


def _buffer_key(buffer: Buffer, steps: dict[int, int] | None, kind: int) -> Hashable:
    """From the most telling to the least. `steps` turns the new plan's steps into the old one's."""
    users = buffer.users if steps is None else tuple(steps.get(user, START - 1) for user in buffer.users)
    origin = buffer.first == START, users[:1]
    alike = origin, buffer.bytes, users, buffer.kept, buffer.shared
    return buffer.register.memory, ((alike, buffer.name), alike, (origin, buffer.name), origin, buffer.name)[kind]
