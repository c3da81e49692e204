"""`--recompute`: clone producers, so that their results need not be kept. docs/recompute.md has the rules."""

from collections.abc import Sequence

from memplan.model.graph import Graph
from memplan.model.plans import Plan, Region
from memplan.passes.costs import task_costs
from memplan.passes.goal import Changed, Goal
from memplan.passes.recompute.pools import Pool, pool_of
from memplan.passes.recompute.problem import Schedule
from memplan.passes.recompute.rewriting import rewritten
from memplan.passes.recompute.search import as_given, cheapest
from memplan.passes.recompute.shares import peaks_to_save

_MOST_POOLS = 32  # in each memory; each takes a walk over the whole graph
_MOST_BYTES = 2**60  # what the native search can add up
_TIGHTENINGS = 6


def recomputed(graph: Graph, goal: Goal) -> Changed | None:
    plan = goal.place(graph)
    if goal.options.capacity:
        for memory, capacity in sorted(goal.options.capacity.items()):
            if memory in plan.memories and plan.memories[memory].bytes > capacity:
                plan = _within_capacity(plan, memory, capacity, goal)
        changed = plan.graph
    else:
        changed = _lowest(plan, goal)
    if changed is graph:
        return None
    costs = _new_costs(graph, changed)
    old = [task.id for task in graph.tasks]
    known = set(old)
    moved = old != [task.id for task in changed.tasks if task.id in known]
    return Changed(changed, {"clones": len(costs), "extra_cost": sum(costs), "reordered": moved})


def _new_costs(old: Graph, new: Graph) -> list[float]:
    known = {task.id for task in old.tasks}
    return [cost for task, cost in zip(new.tasks, task_costs(new), strict=True) if task.id not in known]


def _regions(plan: Plan, memory: str, goal: Goal) -> list[tuple[Region, Pool]]:
    """Those in which there may be something to gain, the largest last."""
    shared = [r for r in plan.regions if r.memory == memory and r.chains and r.buffers > 1]
    largest = sorted((r for r in shared if r.unshared_bytes < _MOST_BYTES), key=lambda r: r.bytes)[-_MOST_POOLS:]
    pools = ((region, pool_of(plan.graph, region, goal)) for region in largest)
    return [
        (region, pool) for region, pool in pools if any(pool.problem.cost) and sum(pool.problem.size) <= _MOST_BYTES
    ]


def _applied(graph: Graph, pool: Pool, schedule: Schedule) -> Graph:
    return graph if list(schedule.runs) == list(range(len(pool.positions))) else rewritten(pool, schedule.runs)


def _lowest(plan: Plan, goal: Goal) -> Graph:
    """For at most a third more cost, which the pools divide as they divide the work that could be repeated."""
    graph = plan.graph
    found = [pair for memory in sorted(plan.memories) for pair in _regions(plan, memory, goal)]
    weights = [sum(pool.problem.cost) * pool.cost_unit for _, pool in found]
    left = sum(task_costs(goal.unmarked or graph)) / 3
    turns = [(region, pool, weights[index] / sum(weights[index:])) for index, (region, pool) in enumerate(found)]
    while turns:
        region, first_pool, share = turns.pop(0)
        pool = first_pool if graph is plan.graph else pool_of(graph, region, goal)
        schedule = cheapest(pool.problem, as_given(pool.problem, goal.budget), 0, goal.budget, pool.units(left * share))
        if (changed := _applied(graph, pool, schedule)) is not graph:
            left -= sum(_new_costs(graph, changed))
            graph = changed
        elif share < 1 and schedule.peak > pool.problem.floor:
            turns.append((region, first_pool, 1))  # its share may have been too small, so it gets what the others leave
    return graph


def _within_capacity(plan: Plan, memory: str, capacity: int, goal: Goal) -> Plan:
    found = _regions(plan, memory, goal)
    if not found:
        return plan
    (region, pool), start = found[-1], plan
    if len(found) > 1:
        start = _with_shares_of_the_others(plan, found, plan.memories[memory].bytes - capacity, goal)
        pool = pool_of(start.graph, region, goal)
    return min(plan, _tightened(start, region, pool, capacity, goal), key=lambda one: one.memories[memory].bytes)


def _with_shares_of_the_others(plan: Plan, found: Sequence[tuple[Region, Pool]], excess: int, goal: Goal) -> Plan:
    graph = plan.graph
    peaks = peaks_to_save([pool for _, pool in found], excess, goal.budget)
    for (region, _), peak in zip(found[:-1], peaks, strict=False):
        pool = pool_of(graph, region, goal)
        graph = _applied(graph, pool, cheapest(pool.problem, as_given(pool.problem, goal.budget), peak, goal.budget))
    return plan if graph is plan.graph else goal.place(graph)


def _tightened(start: Plan, region: Region, pool: Pool, capacity: int, goal: Goal) -> Plan:
    """Packing may need more than the peak. Then the peak is lowered by what was missing, until the plan fits."""
    best, schedule = start, as_given(pool.problem, goal.budget)
    excess = start.memories[region.memory].bytes - capacity
    room = region.bytes - excess
    wanted = max(room, schedule.peak - excess) if schedule.peak > room else schedule.peak - excess
    for attempt in range(_TIGHTENINGS):
        if excess <= 0 or goal.budget.clock.must_stop():
            break
        before = schedule
        schedule = cheapest(pool.problem, before, wanted, goal.budget.share(0.25 if attempt else 1))
        if schedule.peak == before.peak:
            break
        plan = goal.place(rewritten(pool, schedule.runs))
        best = min(best, plan, key=lambda one: one.memories[region.memory].bytes)
        if schedule.peak > wanted:
            break
        excess = plan.memories[region.memory].bytes - capacity
        # A near miss is what takes the packer longest, so the next try leaves it some room.
        wanted = schedule.peak - excess - (1 + attempt) * min(excess, schedule.peak // 100)
    return best
