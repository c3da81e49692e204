"""Graphs and problems for the tests of recomputation, and answers to them that are found without memplan."""

import heapq
import random

from memplan.passes.recompute.problem import FIRST, LASTING, LATEST, RecomputeProblem


def training_chain(layers, size=1024, chain=0, cost=1, prefix=""):
    """A forward task costs `cost`, and a backward one twice that."""
    a, g = ([f"{prefix}{letter}{i}" for i in range(layers + 1)] for letter in "ag")
    steps = [(f"f{i}", [a[i - 1]], a[i], cost) for i in range(1, layers + 1)]
    steps += [("loss", [a[-1]], g[-1], cost)]
    steps += [(f"b{i}", [g[i], a[i - 1]], g[i - 1], 2 * cost) for i in range(layers, 0, -1)]
    return {
        "inputs": [a[0]],
        "outputs": [g[0]],
        "registers": [{"id": name, "bytes": size} for name in a + g],
        "tasks": [
            {"id": prefix + name, "reads": reads, "writes": [result], "cost": price, "chain_id": chain}
            for name, reads, result, price in steps
        ],
    }


def random_problem(seed, tasks, reorder=False):
    """Value 0 is the input. Late tasks read early values, as in a backward pass."""
    rng = random.Random(seed)
    size, binding, reads, writes, inplace, edges, updaters = [rng.choice([1, 2])], [LATEST], [], [], [], [], []
    cost = [rng.choice([0, 1, 1, 1, 2, 3, 5, 9]) for _ in range(tasks)]
    for task in range(tasks):
        far = rng.randrange(len(size)) if 2 * task < tasks else min(len(size) - 1, tasks - 1 - task)
        operands = sorted({len(size) - 1, far} if 2 * task >= tasks or rng.random() < 0.2 else {len(size) - 1})
        reads += [(task, value) for value in operands]
        for _ in range(rng.choice([1, 1, 1, 1, 2])):
            size.append(rng.choice([1, 2, 2, 2, 4]))
            binding.append(rng.choices([LATEST, FIRST, LASTING], [18, 1, 1])[0])
            writes.append((task, len(size) - 1))
        alike = [value for value in operands if size[value] == size[-1] and binding[value] != LASTING]
        inplace += [(len(size) - 1, value) for value in alike if rng.random() < 0.4]
        for pairs in (edges, updaters):
            if task and rng.random() < 0.1:
                pairs.append((rng.randrange(task), task))
    return RecomputeProblem(cost, size, binding, reads, writes, inplace, edges, updaters, reorder)


def _of(pairs, key):
    return {second for first, second in pairs if first == key}


def _load(problem, task, before, after):
    """While a task runs between two sets of kept values. It has at most one result that can run in place."""
    results = _of(problem.writes, task)
    saved = [problem.size[source] for result, source in problem.inplace if result in results and source not in after]
    return sum(problem.size[value] for value in (*before, *results)) - max(saved, default=0)


def replayed(problem, runs):
    """The peak and the cost of a schedule, which must be a valid one."""
    firsts = {task: runs.index(task) for task in range(len(problem.cost))}
    assert problem.reorder or sorted(firsts.values()) == list(firsts.values())
    assert all(firsts[one] < firsts[other] for one, other in problem.edges)
    assert all(task not in runs[firsts[updater] :] for task, updater in problem.updaters)
    kept = {value for value, binding in enumerate(problem.binding) if binding == LASTING}
    peak = cost = 0
    for step, task in reversed(list(enumerate(runs))):
        is_first = step == firsts[task]
        assert is_first or problem.cost[task]
        made = {value for value in _of(problem.writes, task) if is_first or problem.binding[value] == LATEST}
        before = kept - made | _of(problem.reads, task)
        peak, cost = max(peak, _load(problem, task, before, kept)), cost + (not is_first) * problem.cost[task]
        kept = before
    assert kept <= {0}
    return peak, cost


def least_cost(problem, capacity):
    """Over all schedules that keep the first runs in order, by a shortest path back from the end. None if none fits."""
    lasting = frozenset(value for value, binding in enumerate(problem.binding) if binding == LASTING)
    queue, seen = [(0, len(problem.cost), sorted(lasting))], set()
    while queue:
        cost, done, kept = heapq.heappop(queue)
        if done == 0:
            return cost
        if (done, *kept) in seen:
            continue
        seen.add((done, *kept))
        stale = {task for task, updater in problem.updaters if updater < done}
        clones = [(task, False) for task in range(done) if problem.cost[task] and task not in stale]
        for task, is_first in [(done - 1, True), *clones]:
            made = {value for value in _of(problem.writes, task) if is_first or problem.binding[value] == LATEST}
            before = set(kept) - made | _of(problem.reads, task)
            if _load(problem, task, before, kept) <= capacity:
                heapq.heappush(queue, (cost + (not is_first) * problem.cost[task], done - is_first, sorted(before)))
    return None
