"""Many exclusive chains on the same bytes. Each value would overwrite one of every other chain, only to be excused."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from memplan.util.bulk import ints
from memplan.verifier.reachability import Edge
from memplan.verifier.values import Groups, StoredValue, direct_overwrites

MOST_PAIRED = 8  # chains; the promise is stated for each two of them


def overwrites_to_check(
    values: Sequence[StoredValue], numbers: Sequence[int], groups: Groups, excused: set[tuple[int, ...]]
) -> Iterator[Edge]:
    """All but those among many exclusive chains on the same bytes; such chains are added to `excused` instead."""
    if not groups or len(_chains(values, numbers)) <= MOST_PAIRED:
        yield from direct_overwrites(values, numbers)
        return
    for places in _clusters([values[number] for number in numbers]):
        cluster = [numbers[place] for place in places]
        chains = _chains(values, cluster)
        if len(chains) > MOST_PAIRED and set.intersection(*(groups[chain] for chain in chains)):
            excused.add(tuple(sorted(chains)))
            members = [values[number] for number in cluster]
            yield from ((cluster[old], cluster[new]) for old, new in _chain_by_chain(members))
        else:
            yield from direct_overwrites(values, cluster)


def _chains(values: Sequence[StoredValue], numbers: Sequence[int]) -> set[int]:
    return {chain for number in numbers if (chain := values[number].confined_to) is not None}


def _clusters(values: Sequence[StoredValue]) -> list[list[int]]:
    """Rising lists of places in `values`. No two lists have a byte in common."""
    clusters: list[list[int]] = []
    reach = 0
    for index in sorted(range(len(values)), key=lambda index: values[index].begin):
        if not clusters or values[index].begin >= reach:
            clusters.append([])
        clusters[-1].append(index)
        reach = max(reach, values[index].end)
    return [sorted(cluster) for cluster in clusters]


def _chain_by_chain(values: Sequence[StoredValue]) -> Iterator[Edge]:
    """A confined value hides none but its own chain's, so each chain can be swept with only the free values."""
    by_chain = defaultdict(list)
    for index, value in enumerate(values):
        by_chain[value.confined_to].append(index)
    free = ints(by_chain.pop(None, []))
    yield from direct_overwrites(values, free.tolist())
    addresses = sorted({value.begin for value in values} | {value.end for value in values})
    number = {address: index for index, address in enumerate(addresses)}  # a damaged plan's may not fit an int64
    begin, end = ints([(number[value.begin], number[value.end]) for value in values]).T
    free_begin, free_end = begin[free], end[free]
    for own in by_chain.values():
        near = np.zeros(len(free), dtype=bool)
        for index in own:
            near |= (free_begin < end[index]) & (begin[index] < free_end)
        for old, new in direct_overwrites(values, sorted([*own, *free[near].tolist()])):
            if values[old].confined_to is not None or values[new].confined_to is not None:
                yield old, new
