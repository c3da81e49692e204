"""Seeded properties of the planner and the verifier, each held against a brute-force oracle."""

import copy
import json
import random
from itertools import combinations

import pytest

import memplan
from memplan.formats.memplan_json.plans import write_plan
from oracle import Oracle, is_safe
from random_graphs import EXECUTIONS, random_graph

pytestmark = [
    pytest.mark.parametrize("execution", EXECUTIONS),
    pytest.mark.parametrize("mode", ["offsets", "blocks"]),
]


def planned(seed, execution, mode):
    graph = memplan.load(random_graph(seed, execution))
    plan = memplan.plan(graph, mode=mode, keep_inputs=seed % 5 == 0, inplace=seed % 7 != 0, effort=0.01)
    return json.loads(write_plan(plan))


def clobbers(document):
    return [fault for fault in memplan.verify(document) if fault.kind in ("clobber", "inplace")]


def test_every_plan_is_safe_and_needs_each_ctrl_register(execution, mode):
    dropped = 0
    for seed in range(150):
        document = planned(seed, execution, mode)
        assert memplan.verify(document) == [], seed
        assert is_safe(document), seed
        for ctrl in document["ctrl_registers"]:
            without = document | {"ctrl_registers": [c for c in document["ctrl_registers"] if c is not ctrl]}
            assert clobbers(without), (seed, ctrl)
            assert not is_safe(without), (seed, ctrl)
            dropped += 1
    assert dropped == 0 if execution == "sequential" else dropped > 100


def test_a_register_moved_onto_a_live_one_is_caught(execution, mode):
    moved = 0
    for seed in range(40):
        document = planned(seed, execution, mode)
        oracle = Oracle(document)
        solid = [r for r in document["registers"] if "offset" in r and "view_of" not in r and r["bytes"]]
        for one, other in combinations(solid, 2):
            used_together = set(oracle.users(one["id"])) & set(oracle.users(other["id"]))
            if not used_together or one.get("memory") != other.get("memory") or oracle.overlap(one["id"], other["id"]):
                continue
            home, other["offset"] = other["offset"], one["offset"]
            assert any(other["id"] in fault.registers for fault in clobbers(document)), (seed, one, other)
            other["offset"] = home
            moved += 1
    assert moved > 100


def test_the_verifier_agrees_with_the_oracle_on_arbitrary_moves(execution, mode):
    verdicts = []
    for seed in range(100):
        original, rng = planned(seed, execution, mode), random.Random(seed)
        for _ in range(6):
            document = copy.deepcopy(original)
            in_place = {r["id"] for r in document["registers"] if "overwrites" in r}
            in_place |= {
                Oracle(document).bases(r["overwrites"])[-1] for r in document["registers"] if "overwrites" in r
            }
            movable = [
                r for r in document["registers"] if "offset" in r and "view_of" not in r and r["id"] not in in_place
            ]
            rng.choice(movable)["offset"] = rng.choice(movable)["offset"] + rng.choice([0, 0, 4])
            verdicts.append(is_safe(document))
            assert verdicts[-1] == (not clobbers(document)), seed
    assert 50 < sum(verdicts) < len(verdicts) - 50


def test_the_summary_is_consistent(execution, mode):
    for seed in range(150, 220):
        document = planned(seed, execution, mode)
        summary = document["summary"]
        assert summary["arena_bytes"] == sum(memory["bytes"] for memory in document["memories"].values())
        assert summary["lower_bound_bytes"] <= summary["arena_bytes"] <= summary["unshared_bytes"]
        assert summary["optimal"] == (summary["lower_bound_bytes"] == summary["arena_bytes"])
        if mode == "offsets":
            assert summary["arena_bytes"] <= planned(seed, execution, "blocks")["summary"]["arena_bytes"], seed


def test_the_order_of_ranked_tasks_in_the_file_changes_nothing(execution, mode):
    for seed in range(20):
        document = random_graph(seed, execution)
        backwards = document | {"tasks": document["tasks"][::-1]}
        plans = [memplan.plan(memplan.load(graph), mode=mode, effort=0.01) for graph in (document, backwards)]
        assert write_plan(plans[0]) == write_plan(plans[1])
