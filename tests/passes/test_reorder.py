"""--reorder, against every order of small graphs as the planner's own lifetimes measure them."""

import random
from dataclasses import replace
from functools import cache
from itertools import pairwise

import networkx
import pytest

import memplan
from arithmetic import arithmetic_graph, results, results_in_arena
from graph_builders import graph
from memplan.lifetimes.storages import map_storages
from memplan.passes.precedence import apply_order, precedence_edges
from memplan.passes.reorder.search import reorder_tasks
from memplan.solve.budget import Clock
from pass_contexts import context_of, peaks
from random_graphs import EXECUTIONS, random_graph


def every_order(given):
    waits = networkx.DiGraph(precedence_edges(given).tolist())
    waits.add_nodes_from(range(len(given.tasks)))
    return (apply_order(given, [given.tasks[at] for at in order]) for order in networkx.all_topological_sorts(waits))


def equals_brute_force(given, rules):
    """Returns whether there was a better order."""
    changed = reorder_tasks(given, rules)
    before, least = sum(peaks(given, rules)), min(sum(peaks(other, rules)) for other in every_order(given))
    if least == before:
        assert changed is None
        return False
    assert sum(peaks(changed.graph, rules)) == least
    assert changed.record == {"peak_live_bytes_before": before, "peak_live_bytes_after": least}
    return True


def mixed_graph(seed):
    """An input that nothing reads goes to the chain of whichever task is first. The pass leaves that to chance."""
    given = memplan.load(random_graph(seed, EXECUTIONS[seed % 3], tasks=6))
    if len({task.chain_id for task in given.tasks}) == 1:
        return given
    unused = {storage.register.id for storage in map_storages(given, False).storages if not storage.users}
    registers = [replace(r, enable_mem_sharing=False) if r.id in unused else r for r in given.registers]
    return replace(given, registers=tuple(registers))


def branching_graph(seed, tasks, reach=None):
    """One chain and one memory, with sizes far apart and many tasks that could go first."""
    rng = random.Random(seed)
    registers, steps = {"x": rng.choice([1, 20])}, []
    for index in range(tasks):
        known = list(registers)[-(reach or tasks) :]
        reads = rng.sample(known, min(rng.choice([0, 1, 1, 1, 2]), len(known)))
        registers[f"r{index}"] = {"bytes": rng.choice([1, 3, 8, 8, 20, 45]), "may_overwrite": reads[: index % 3]}
        steps.append(f"{' '.join(reads)} > r{index}")
    return graph(registers, *steps, inputs=["x"], outputs=rng.sample(list(registers), min(tasks // 3, 8)))


@pytest.mark.parametrize(
    "options", [{}, {"merge_chains": True}, {"keep_inputs": True}, {"inplace": False}], ids=lambda keys: "".join(keys)
)
def test_it_equals_brute_force_with_every_feature(options):
    assert sum(equals_brute_force(mixed_graph(seed), context_of(**options)) for seed in range(50)) > 5


def test_it_equals_brute_force_on_branching_graphs():
    assert sum(equals_brute_force(branching_graph(seed, 6), context_of()) for seed in range(40)) > 20


def least_peak(given):
    """By dynamic programming over the sets of tasks that can have run. For `series_parallel` graphs."""
    size = {register.id: register.bytes for register in given.registers}

    @cache
    def least(done):
        left = [task for task in given.tasks if task.writes[0] not in done]
        level = sum(size[name] for name in done & {*given.outputs, *(name for task in left for name in task.reads)})
        ready = [task.writes[0] for task in left if done.issuperset(task.reads)]
        return min((max(level + size[name], least(done | {name})) for name in ready), default=0)

    return least(frozenset())


def series_parallel(seed):
    """Three independent parts, each of two small random pieces in series, given side by side."""
    rng = random.Random(seed)
    steps = []
    for index in range(6):
        for part in "abc":
            piece = [f"{part}{n}" for n in range(index // 3 * 3, index)]
            joint = [f"{part}{n}" for n in range(3)] if index == 3 else piece[:1] if index > 3 else []
            steps.append(
                f"{' '.join(dict.fromkeys(joint + rng.sample(piece, rng.randint(0, len(piece)))))} > {part}{index}"
            )
    sizes = {f"{part}{index}": rng.randint(1, 40) for index in range(6) for part in "abc"}
    return graph(sizes, *steps, outputs=rng.sample(sorted(sizes), 4))


@pytest.mark.parametrize("seed", range(12))
def test_small_pieces_are_solved_exactly_without_any_search(seed):
    given = series_parallel(seed)
    assert peaks(reorder_tasks(given, context_of(effort=0)).graph, context_of()) == [least_peak(given)]


def test_it_counts_what_an_overlap_saves_where_the_operand_dies():
    """`y` can lie over `x` only once `z` has read it, at the price of holding `z` meanwhile."""
    sizes = {"x": 100, "y": {"bytes": 100, "may_overlap": [{"register": "x", "min_distance": 10}]}, "z": 20}
    given = graph(sizes, "x > y", "y >", "x > z", inputs=["x"], outputs=["z"])
    assert reorder_tasks(given, context_of()) is None
    assert reorder_tasks(given, context_of(overlap=True)).record["peak_live_bytes_after"] == 130
    assert memplan.plan(given, reorder=True, overlap=True).summary.arena_bytes == 130


def test_a_memory_that_is_too_small_counts_before_the_sum():
    sizes = {"a": {"bytes": 10, "memory": "sram"}, "b": {"bytes": 10, "memory": "sram"}, "c": 100, "d": 100}
    given = graph(sizes, "> a c", "c > b", "a > d", "b >", ("d >", {"after": ["t1"]}))
    assert peaks(given, context_of()) == [100, 20]
    assert reorder_tasks(given, context_of()) is None
    assert peaks(reorder_tasks(given, context_of(capacity={"sram": 10})).graph, context_of()) == [200, 10]


def test_it_counts_gaps():
    registers = {"idle": {"bytes": 50, "gaps": [{"lower": 1, "upper": 5}]}, "a": 40, "b": 40}
    assert equals_brute_force(graph(registers, "> idle", "> a", "> b", "a >", "b >", "idle >"), context_of())


@pytest.mark.parametrize("seed", range(6))
def test_no_two_neighbours_can_go_back_to_their_given_order(seed):
    given, rules = branching_graph(seed, 40, reach=8), context_of(effort=0.05)
    new = reorder_tasks(given, rules).graph
    rank = {task.id: task.order_in_graph for task in given.tasks}
    for at, (one, other) in enumerate(pairwise(new.tasks)):
        if rank[one.id] > rank[other.id]:
            swapped = apply_order(new, [*new.tasks[:at], other, one, *new.tasks[at + 2 :]])
            assert peaks(swapped, rules) > peaks(new, rules)


def test_tasks_away_from_the_peak_stay_where_they_were():
    sizes = {"a": 1, "b": 1, "c": 50, "d": 50}
    given = graph(sizes, "> a", "> b", "a >", "b >", "> c", "> d", "c >", "d >")
    assert [task.id for task in reorder_tasks(given, context_of()).graph.tasks] == [
        f"t{n}" for n in (0, 1, 2, 3, 4, 6, 5, 7)
    ]


def test_independent_pairs_are_merged_exactly_at_the_least_effort():
    """Each pair holds a hill and leaves one byte for good, so the highest hills have to go first."""
    hills = random.Random(0).sample(range(1000, 3000), 1000)
    registers = {f"h{n}": hill for n, hill in enumerate(hills)} | {f"y{n}": 1 for n in range(1000)}
    steps = [f"> h{n}" for n in range(1000)] + [f"h{n} > y{n}" for n in range(1000)]
    changed = reorder_tasks(graph(registers, *steps, outputs=[f"y{n}" for n in range(1000)]), context_of(effort=0))
    least = max(hill + left for left, hill in enumerate(sorted(hills, reverse=True), 1))
    assert changed.record["peak_live_bytes_after"] == least


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_results_stay_the_same(execution):
    moved = 0
    for seed in range(15):
        given = memplan.load(arithmetic_graph(seed, execution))
        plan = memplan.plan(given, reorder=True, effort=0.1)
        moved += plan.graph.tasks != given.tasks
        assert results(given) == results(given, plan.graph) == results_in_arena(given, plan, seed)
    assert moved > 3


def test_an_interrupted_search_keeps_the_given_order():
    given = branching_graph(0, 40)
    assert reorder_tasks(given, context_of()) == reorder_tasks(given, context_of()) is not None
    assert reorder_tasks(given, context_of(clock=Clock(None, interrupted=True))) is None


def test_sizes_past_what_the_search_can_add_up_are_refused():
    given = graph({"a": 1 << 56, "b": 1}, "> a", "> b")
    with pytest.raises(memplan.MemplanError, match=r"more than 2\^56 bytes"):
        memplan.plan(given, reorder=True)


def test_a_graph_without_tasks_is_left_alone():
    assert reorder_tasks(replace(graph({"x": 4}, "x >", inputs=["x"]), tasks=()), context_of()) is None
