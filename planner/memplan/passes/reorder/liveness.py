"""The planner's lifetimes, stated so that they hold for any order that keeps the precedence pairs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.index import START
from memplan.lifetimes.inplace import inplace_candidates, sole_operands
from memplan.lifetimes.overlap import candidates_of
from memplan.lifetimes.storages import Storage, StorageMap, gaps_in_steps
from memplan.model.exclusion import interleaved_chains
from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.solve.intervals import chain_groups, ends_with_its_run
from memplan.util.bulk import Ints, exact_sum, ints
from memplan.util.errors import InputError

_MOST_BYTES = 1 << 56  # so that the native search can add and subtract totals


class Liveness(NamedTuple):
    """Tasks are positions in the graph. A buffer is a storage that may share; a region has a peak of its own."""

    floors: Ints  # by region: what is live before the first task
    buffers: Ints  # rows of size, region and writer, which is START for an input
    uses: Ints  # rising rows of buffer and task. A buffer dies with its last user; one that has none lasts
    # Rows of result, source, the bytes saved if the source dies at the result's writer, and whether that is by
    # overlap, of which a task takes one at most.
    savings: Ints
    extras: Ints  # rising rows of task, region and the bytes to add while that task runs


def liveness_tables(storage_map: StorageMap, options: Options) -> tuple[Liveness, list[str]]:
    """The tables, and each region's memory."""
    shared = [storage for storage in storage_map.storages if storage.may_share]
    if sum(storage.size for storage in shared) > _MOST_BYTES:
        raise InputError("--reorder: the registers that may share add up to more than 2^56 bytes")
    regions = _regions(storage_map.graph, shared)
    region_of = {storage: region for region, members in enumerate(regions) for storage in members}
    buffers = [storage for storage in shared if _is_buffer(storage)]
    index = {storage: number for number, storage in enumerate(buffers)}
    extras: Counter[tuple[int, int]] = Counter()
    ranks = [task.order_in_graph for task in storage_map.graph.tasks]
    for region, members in enumerate(regions):
        idle = _idle_bytes(storage_map, members, ranks) if options.mode == "offsets" else ()
        for task, amount in _held_for_other_chains(storage_map.graph, members) if _takes_turns(members) else idle:
            extras[task, region] += amount
    tables = Liveness(
        floors=ints([sum(storage.size for storage in members if storage.is_input) for members in regions]),
        buffers=_rows(3, ((s.size, region_of[s], START if s.writer is None else s.writer) for s in buffers)),
        uses=_rows(2, ((index[s], user) for s in buffers if not s.lasting for user in s.users)),
        savings=_rows(4, _savings(storage_map, options, index)),
        extras=_rows(3, ((*place, amount) for place, amount in sorted(extras.items()))),
    )
    return tables, [members[0].register.memory for members in regions]


def _savings(storage_map: StorageMap, options: Options, index: Mapping[Storage, int]) -> Iterator[tuple[int, ...]]:
    """By running in place or by lying partly over an operand, in the order in which the planner considers them."""
    for result, source in inplace_candidates(storage_map, storage_map.storages) if options.inplace else ():
        if len({source.register.pinned_offset, result.register.pinned_offset} - {None}) < 2:
            yield index[result], index[source], result.size, False
    if options.overlap and options.mode == "offsets":
        operands, overlaps = cache(partial(sole_operands, storage_map)), []
        for result in storage_map.storages:
            if result.register.may_overlap and result.writer is not None:
                overlaps += candidates_of(storage_map, result, operands(result.writer))
        for overlap in sorted(overlaps, key=lambda overlap: (-overlap.result.size, -overlap.saving)):
            yield index[overlap.result], index[overlap.source], overlap.saving, True


def region_weights(tables: Liveness, regions: list[int]) -> Ints:
    """Weights by region, with which one byte of these outweighs all the others, as far as 64 bits allow."""
    weights = np.ones(len(tables.floors), np.int64)
    total = max(exact_sum(tables.floors) + exact_sum(tables.buffers[:, 0]), 1)
    weights[regions] = max(min(total, _MOST_BYTES // total), 1)
    return weights


def apply_weights(tables: Liveness, weights: Ints) -> Liveness:
    floors, buffers, uses, savings, extras = (table.copy() for table in tables)
    buffers[:, 0] *= weights[buffers[:, 1]]
    savings[:, 2] *= weights[buffers[savings[:, 0], 1]]
    extras[:, 2] *= weights[extras[:, 1]]
    return Liveness(floors * weights, buffers, uses, savings, extras)


def _is_buffer(storage: Storage) -> bool:
    """An input that nothing needs is dead before the first task, so only the floor counts it."""
    return bool(storage.users) or storage.lasting


def _rows(width: int, rows: Iterable[tuple[int, ...]]) -> Ints:
    return np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, width)


def _regions(graph: Graph, shared: Sequence[Storage]) -> list[list[Storage]]:
    """Exclusive chains form one region if their ranks put them in turn, which every new order then does too."""
    by_memory: dict[str, dict[int, list[Storage]]] = defaultdict(lambda: defaultdict(list))
    for storage in shared:
        by_memory[storage.register.memory][storage.region].append(storage)
    in_turn = not interleaved_chains(graph)
    return [
        [storage for member in group for storage in by_chain[member]]
        for _, by_chain in sorted(by_memory.items())
        for group in (chain_groups(graph, set(by_chain))[0] if in_turn else [(member,) for member in sorted(by_chain)])
    ]


def _takes_turns(members: Sequence[Storage]) -> bool:
    return members[0].region != members[-1].region


def _held_for_other_chains(graph: Graph, members: Sequence[Storage]) -> Iterator[tuple[int, int]]:
    """What one exclusive chain needs outside its run is live throughout the others', and nothing else of it is."""
    early: Counter[int] = Counter()  # by chain: what the rows miss before its turn, and after it
    late: Counter[int] = Counter()
    for storage in members:
        if storage.is_input or not ends_with_its_run(graph, storage):
            early[storage.chain] += 0 if storage.is_input and _is_buffer(storage) else storage.size
            late[storage.chain] += 0 if storage.lasting else storage.size
        elif storage.lasting:
            late[storage.chain] -= storage.size
    chains, amount = {storage.chain for storage in members}, early.total()
    tasks = (position for position, task in enumerate(graph.tasks) if task.chain_id in chains)
    for own, turn in groupby(tasks, lambda position: graph.tasks[position].chain_id):
        amount -= early[own]
        yield from ((task, amount) for task in turn)
        amount += late[own]


def _idle_bytes(storage_map: StorageMap, members: Sequence[Storage], ranks: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The same tasks lie in a gap in any order. One that reaches past either end of the lifetime is not counted."""
    if members[0].region in storage_map.merged_chains[:1] or not any(storage.register.gaps for storage in members):
        return
    slope = np.zeros(len(ranks) + 1, np.int64)
    for storage in members:
        for gap in gaps_in_steps(storage_map.graph, storage, ranks) if storage.register.gaps else ():
            if storage.users[0] <= gap.lower < gap.upper <= storage.users[-1] + 1:
                idle = storage.size if gap.begin == gap.end else storage.register.bytes - (gap.end - gap.begin)
                slope[[gap.lower, gap.upper]] += -idle, idle
    yield from ((task, amount) for task, amount in enumerate(np.cumsum(slope).tolist()) if amount)
