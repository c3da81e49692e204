"""`--recompute` at the edges of its capacity and of its cost limit."""

import json

import pytest

import memplan
from places import FAULTS


def planned(document, **options):
    return memplan.plan(memplan.load(document), recompute=True, effort=0.1, **options).summary


def test_two_registers_are_enough_for_a_clone_to_help():
    summary = planned(FAULTS / "recompute_two_registers.json", capacity=32)
    assert (summary.status, summary.arena_bytes, summary.extra_cost) == ("fits", 32, 1)


def test_a_task_that_fills_a_view_does_not_raise_the_cost_limit():
    summary = planned(FAULTS / "recompute_over_a_third.json")
    assert (summary.arena_bytes, summary.extra_cost) == (72, 0)


@pytest.mark.parametrize(("costs", "arena"), [((4, 7, 1), 32), ((4, 6, 1), 64), ((0, 0, 0), 32)])
def test_a_third_of_the_cost_may_be_spent_and_no_more(costs, arena):
    document = json.loads((FAULTS / "recompute_two_registers.json").read_text())
    for task, cost in zip(document["tasks"], costs, strict=True):
        task["cost"] = cost
    assert planned(document).arena_bytes == arena


def test_a_region_gets_the_cost_that_the_others_leave():
    document = json.loads((FAULTS / "recompute_two_registers.json").read_text())
    document["tasks"][0]["cost"] = 20
    document["registers"] += [{"id": name, "bytes": 8, "memory": "host"} for name in "pq"]
    document["tasks"] += [
        {"id": "first", "writes": ["p"], "cost": 20},
        {"id": "second", "reads": ["p"], "writes": ["q"], "cost": 20},
    ]
    summary = planned(document)
    assert (summary.arena_bytes, summary.extra_cost) == (32 + 16, 20)
