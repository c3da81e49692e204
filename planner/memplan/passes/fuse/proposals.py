"""The search for fusions.

A kernel keeps all its operands and results live at once, so fusing can also raise the peak. Sweeps under several
limits on the live bytes each propose a set of fusions, and the packer chooses among the best.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from memplan.lifetimes.guards import without_ordering
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import Graph
from memplan.passes.context import PassContext, PassResult
from memplan.passes.fuse.fusibility import FUSIBLE, Fusibility
from memplan.passes.fuse.live_bytes import LiveBytes, LiveBytesModel, PoolKey
from memplan.passes.fuse.rewriting import apply_fusions
from memplan.passes.fuse.sweep import Sweep

_DESCENTS = 3


class _Proposal(NamedTuple):
    sweep: Sweep
    peaks: Mapping[PoolKey, float]

    def sort_key(self) -> tuple[float, int]:
        """Lower is better: the live bytes, then the number of kernels."""
        return sum(self.peaks.values()), -len(self.sweep.hosts_of)


def has_fusible_tasks(graph: Graph) -> bool:
    return any(task.kind in FUSIBLE for task in graph.tasks)


def fuse_tasks(graph: Graph, context: PassContext) -> PassResult | None:
    fusibility = Fusibility(map_storages(without_ordering(graph), context.options.keep_inputs, context.merge_chains))
    model = LiveBytesModel(fusibility, context.options)
    proposals = list(_proposals(model, context))
    best, cautious = min(proposals, key=_Proposal.sort_key), proposals[0]
    if not best.sweep.fusions:
        return None
    changed = _result_of(best.sweep)
    if best is cautious or not cautious.sweep.fusions or context.budget.clock.must_stop():
        return changed
    # Live bytes are only a floor: fusions that fill every valley can be harder to pack.
    summary = context.place(changed.graph).summary
    if summary.shared_bytes <= sum(cautious.peaks.values()):
        return changed
    other = _result_of(cautious.sweep)
    return other if context.place(other.graph).summary.arena_bytes < summary.arena_bytes else changed


def _proposals(model: LiveBytesModel, context: PassContext) -> Iterator[_Proposal]:
    """The first raises the live bytes nowhere. The second takes every move; the others aim at the lowest peaks seen."""
    initial = model.initial_bytes()
    yield (cautious := _run_sweep(model, initial, dict.fromkeys(initial.levels, 0.0), context))
    if not cautious.sweep.refused:
        return
    yield (unlimited := _run_sweep(model, initial, dict.fromkeys(initial.levels, math.inf), context))
    lowest = _lowest_peaks(cautious.peaks, unlimited.peaks)
    for _ in range(_DESCENTS):
        yield (tight := _run_sweep(model, initial, {pool: peak - 1 for pool, peak in lowest.items()}, context))
        before, lowest = lowest, _lowest_peaks(lowest, tight.peaks)
        if lowest == before:
            break
    if unlimited.peaks != lowest:
        yield _run_sweep(model, initial, lowest, context)


def _lowest_peaks(one: Mapping[PoolKey, float], other: Mapping[PoolKey, float]) -> dict[PoolKey, float]:
    return {pool: min(peak, other[pool]) for pool, peak in one.items()}


def _run_sweep(
    model: LiveBytesModel, initial: LiveBytes, limits: Mapping[PoolKey, float], context: PassContext
) -> _Proposal:
    sweep, live = Sweep(model.fusibility), initial.copy()
    sweep.run(model, live, limits, context.budget.clock)
    return _Proposal(sweep, {pool: levels.peak() for pool, levels in live.levels.items()})


def _result_of(sweep: Sweep) -> PassResult:
    graph, fusibility = apply_fusions(sweep), sweep.fusibility
    clones = {position: len(hosts) - 1 for position, hosts in sweep.hosts_of.items()}
    record = {
        "fusions": len(sweep.fusions),
        "fused_tasks": len(sweep.fusions) + len(sweep.hosts_of),
        "registers_removed": len(fusibility.registers) - len(graph.registers),
        "clones": sum(clones.values()),
        "extra_cost": sum(count * fusibility.costs[position] for position, count in clones.items()),
    }
    return PassResult(graph, record)
