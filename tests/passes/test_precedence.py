"""Any order that keeps the precedence pairs is valid and computes the same."""

import pytest

import memplan
from arithmetic import arithmetic_graph, results
from graph_builders import any_order, graph
from memplan.model.exclusion import interleaved_chains
from memplan.passes.precedence import apply_order, precedence_edges
from random_graphs import EXECUTIONS, random_graph


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_any_order_that_keeps_the_pairs_computes_the_same(execution):
    moved = 0
    for seed in range(30):
        given = memplan.load(arithmetic_graph(seed, execution))
        other = any_order(given, seed)
        moved += other != given
        assert results(given, other) == results(given)
    assert moved > 20


def test_exclusive_chains_keep_their_turns():
    for seed in range(100):
        assert not interleaved_chains(any_order(memplan.load(random_graph(seed, "sequential")), seed))


def test_ordering_registers_hold_nothing_and_are_dropped():
    given = graph({"a": 4, "b": 4, "tie": {"bytes": 0, "ordering": True}}, "> a tie", "tie > b")
    assert precedence_edges(given).tolist() == []
    assert [register.id for register in apply_order(given, given.tasks[::-1]).registers] == ["a", "b"]


def test_effects_stay_in_rank_order():
    given = graph({"a": 4, "b": 4, "c": 4}, ("> a", {"effects": True}), "> b", ("> c", {"effects": True}))
    assert precedence_edges(given).tolist() == [[0, 2]]


def test_gaps_last_only_while_the_same_tasks_lie_in_them():
    registers = {"a": {"bytes": 4, "gaps": [{"lower": 1, "upper": 3}]}, "b": 4, "c": 4}
    given = graph(registers, "> a", "> b", "> c", "a >")
    assert all(any_order(given, seed).registers[0].gaps for seed in range(10))
    assert not apply_order(given, [given.tasks[at] for at in (1, 0, 3, 2)]).registers[0].gaps
