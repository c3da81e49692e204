"""Which regions recompute, and how far: down to a capacity, or else as far as a third more cost goes."""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.model.graph import Graph
from memplan.model.plans import Plan, Region
from memplan.passes.context import PassContext, PassResult
from memplan.passes.costs import task_costs
from memplan.passes.recompute.pools import Pool, pool_of, storages_for_pools
from memplan.passes.recompute.problem import RunSequence
from memplan.passes.recompute.rewriting import apply_runs
from memplan.passes.recompute.search import cheapest_runs, given_runs
from memplan.solve.budget import Budget

_MOST_POOLS = 32  # in each memory; each takes a walk over the whole graph
_MOST_BYTES = 2**60  # what the native search can add up
_TIGHTENINGS = 6
_LEVELS = 12  # of each pool's peak, at which its price is asked
_MOST_CHOICES = 2000


def recompute_results(graph: Graph, context: PassContext) -> PassResult | None:
    plan = context.place(graph)
    if context.options.capacity:
        for memory, capacity in sorted(context.options.capacity.items()):
            if memory in plan.memories and plan.memories[memory].bytes > capacity:
                plan = _fit_memory(plan, memory, capacity, context)
        changed = plan.graph
    else:
        changed = _minimise_peak(plan, context)
    if changed is graph:
        return None
    costs = _new_costs(graph, changed)
    old = [task.id for task in graph.tasks]
    known = set(old)
    moved = old != [task.id for task in changed.tasks if task.id in known]
    return PassResult(changed, {"clones": len(costs), "extra_cost": sum(costs), "reordered": moved})


def _new_costs(old: Graph, new: Graph) -> list[float]:
    known = {task.id for task in old.tasks}
    return [cost for task, cost in zip(new.tasks, task_costs(new), strict=True) if task.id not in known]


def _regions(plan: Plan, memory: str, context: PassContext) -> list[tuple[Region, Pool]]:
    """Those in which there may be something to gain, the largest last."""
    shared = [r for r in plan.regions if r.memory == memory and r.chains and r.buffers > 1]
    largest = sorted((r for r in shared if r.unshared_bytes < _MOST_BYTES), key=lambda r: r.bytes)[-_MOST_POOLS:]
    if not largest:
        return []
    storage_map = storages_for_pools(plan.graph, context)
    pools = ((region, pool_of(storage_map, region, context.options)) for region in largest)
    return [(r, pool) for r, pool in pools if any(pool.problem.cost) and sum(pool.problem.size) <= _MOST_BYTES]


def _apply_schedule(graph: Graph, pool: Pool, schedule: RunSequence) -> Graph:
    return graph if list(schedule.runs) == list(range(len(pool.positions))) else apply_runs(pool, schedule.runs)


def _minimise_peak(plan: Plan, context: PassContext) -> Graph:
    """For at most a third more cost, which the pools divide as they divide the work that could be repeated."""
    graph = plan.graph
    found = [pair for memory in sorted(plan.memories) for pair in _regions(plan, memory, context)]
    weights = [sum(pool.problem.cost) * pool.cost_unit for _, pool in found]
    left = sum(task_costs(context.unmarked or graph)) / 3
    turns = [(region, pool, weights[index] / sum(weights[index:])) for index, (region, pool) in enumerate(found)]
    while turns:
        region, first_pool, share = turns.pop(0)
        pool = first_pool
        if graph is not plan.graph:
            pool = pool_of(storages_for_pools(graph, context), region, context.options)
        given = given_runs(pool.problem, context.budget)
        schedule = cheapest_runs(pool.problem, given, 0, context.budget, pool.units(left * share))
        if (changed := _apply_schedule(graph, pool, schedule)) is not graph:
            left -= sum(_new_costs(graph, changed))
            graph = changed
        elif share < 1 and schedule.peak > pool.problem.floor:
            turns.append((region, first_pool, 1))  # its share may have been too small, so it gets what the others leave
    return graph


def _fit_memory(plan: Plan, memory: str, capacity: int, context: PassContext) -> Plan:
    found = _regions(plan, memory, context)
    if not found:
        return plan
    (region, pool), start = found[-1], plan
    if len(found) > 1:
        start = _shrink_smaller_pools(plan, found, plan.memories[memory].bytes - capacity, context)
        pool = pool_of(storages_for_pools(start.graph, context), region, context.options)
    tightened = _tighten_until_fit(start, region, pool, capacity, context)
    return min(plan, tightened, key=lambda one: one.memories[memory].bytes)


def _shrink_smaller_pools(plan: Plan, found: Sequence[tuple[Region, Pool]], excess: int, context: PassContext) -> Plan:
    graph = plan.graph
    peaks = _peaks_to_save([pool for _, pool in found], excess, context.budget)
    for (region, _), peak in zip(found[:-1], peaks, strict=False):
        pool = pool_of(storages_for_pools(graph, context), region, context.options)
        given = given_runs(pool.problem, context.budget)
        graph = _apply_schedule(graph, pool, cheapest_runs(pool.problem, given, peak, context.budget))
    return plan if graph is plan.graph else context.place(graph)


def _tighten_until_fit(start: Plan, region: Region, pool: Pool, capacity: int, context: PassContext) -> Plan:
    """Packing may need more than the peak. Then the peak is lowered by what was missing, until the plan fits."""
    best, schedule = start, given_runs(pool.problem, context.budget)
    excess = start.memories[region.memory].bytes - capacity
    room = region.bytes - excess
    wanted = max(room, schedule.peak - excess) if schedule.peak > room else schedule.peak - excess
    for attempt in range(_TIGHTENINGS):
        if excess <= 0 or context.budget.clock.must_stop():
            break
        before = schedule
        schedule = cheapest_runs(pool.problem, before, wanted, context.budget.share(0.25 if attempt else 1))
        if schedule.peak == before.peak:
            break
        plan = context.place(apply_runs(pool, schedule.runs))
        best = min(best, plan, key=lambda one: one.memories[region.memory].bytes)
        if schedule.peak > wanted:
            break
        excess = plan.memories[region.memory].bytes - capacity
        # A near miss is what takes the packer longest, so the next try leaves it some room.
        wanted = schedule.peak - excess - (1 + attempt) * min(excess, schedule.peak // 100)
    return best


class _Choice(NamedTuple):
    saved: int
    cost: float
    peaks: tuple[int, ...]  # by pool


def _peaks_to_save(pools: Sequence[Pool], excess: int, budget: Budget) -> tuple[int, ...]:
    """The peaks that together save `excess` bytes most cheaply, or else the lowest."""
    choices = [_Choice(0, 0, ())]
    for pool in pools:
        offers = _offers(pool, excess, budget.share(1 / _LEVELS))
        joined = [
            _Choice(min(choice.saved + offer.saved, excess), choice.cost + offer.cost, choice.peaks + offer.peaks)
            for choice in choices
            for offer in offers
        ]
        choices = []
        for choice in sorted(joined, key=lambda choice: (-choice.saved, choice.cost)):
            if not choices or choice.cost < choices[-1].cost:
                choices.append(choice)
        choices = choices[:: 1 + len(choices) // _MOST_CHOICES]
    return choices[0].peaks


def _offers(pool: Pool, excess: int, budget: Budget) -> list[_Choice]:
    given = schedule = given_runs(pool.problem, budget)
    lowest = max(given.peak - excess, pool.problem.floor)
    step = -(-(given.peak - lowest) // _LEVELS)
    offers = [_Choice(0, 0, (given.peak,))]
    while schedule.peak > lowest:
        wanted = max(schedule.peak - step, lowest)
        schedule = cheapest_runs(pool.problem, schedule, wanted, budget)
        offers.append(_Choice(given.peak - schedule.peak, schedule.cost * pool.cost_unit, (schedule.peak,)))
        if schedule.peak > wanted:
            break
    return offers
