"""Many exclusive chains on the same bytes. Each value would overwrite one of every other chain, only to be excused."""

from collections.abc import Iterator

import numpy as np

from memplan.util.bulk import Ints, distinct, indices_by_label
from memplan.verifier.values import Groups, Values, direct_overwrites

MOST_PAIRED = 8  # chains; the promise is stated for each two of them


def overwrites_to_check(values: Values, numbers: Ints, groups: Groups, excused: set[tuple[int, ...]]) -> Iterator[Ints]:
    """All but those among many exclusive chains on the same bytes; such chains are added to `excused` instead."""
    if not groups or len(_chains(values, numbers)) <= MOST_PAIRED:
        yield direct_overwrites(values, numbers)
        return
    for cluster in _clusters(values, numbers):
        chains = _chains(values, cluster)
        if len(chains) > MOST_PAIRED and set.intersection(*(groups[chain] for chain in chains)):
            excused.add(tuple(chains))
            yield from _chain_by_chain(values, cluster)
        elif len(cluster) > 1:
            yield direct_overwrites(values, cluster)


def _chains(values: Values, numbers: Ints) -> list[int]:
    return list(distinct(values.chain[numbers[values.is_confined[numbers]]]).tolist())


def _clusters(values: Values, numbers: Ints) -> list[Ints]:
    """Parts of `numbers`, each in the same order. No two parts have a byte in common."""
    begin, end = values.begin[numbers], values.end[numbers]
    rising, cluster = np.argsort(begin, kind="stable"), np.zeros_like(numbers)
    cluster[rising[1:]] = np.cumsum(begin[rising[1:]] >= np.maximum.accumulate(end[rising])[:-1])
    return [numbers[places] for places in indices_by_label(cluster).values()]


def _chain_by_chain(values: Values, numbers: Ints) -> Iterator[Ints]:
    """A confined value hides none but its own chain's, so each chain can be swept with only the free values near it."""
    begin, end = values.begin[numbers], values.end[numbers]
    confined, free = np.flatnonzero(values.is_confined[numbers]), np.flatnonzero(~values.is_confined[numbers])
    yield direct_overwrites(values, numbers[free])
    free = free[np.argsort(begin[free], kind="stable")]
    first = np.searchsorted(np.maximum.accumulate(end[free]), begin, side="right").tolist()
    stop = np.searchsorted(begin[free], end).tolist()
    for own in (confined[places] for places in indices_by_label(values.chain[numbers[confined]]).values()):
        near = [free[first[at] : stop[at]][end[free[first[at] : stop[at]]] > begin[at]] for at in own.tolist()]
        pairs = direct_overwrites(values, numbers[distinct(np.concatenate([own, *near]))])
        yield pairs[values.is_confined[pairs].any(axis=1)]
