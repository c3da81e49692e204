"""Hundreds of chains: the shortcuts that keep the work linear give the answers of the long way."""

import json
import random

import pytest

import memplan
from memplan.formats.memplan_json.plans import write_plan
from memplan.verifier import clobbers, exclusive_chains
from random_graphs import EXECUTIONS, random_graph


def chains_of_three(count):
    registers = [{"id": f"r{c}_{i}", "bytes": 8 * (1 + (c + i) % 5)} for c in range(count) for i in range(3)]
    tasks = [
        {"id": f"t{c}_{i}", "chain_id": c, "writes": [f"r{c}_{i}"], "reads": [f"r{c}_{i - 1}"] if i else []}
        for c in range(count)
        for i in range(3)
    ]
    return {"registers": registers, "tasks": tasks, "outputs": [f"r{c}_2" for c in range(0, count, 7)]}


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_a_crowd_has_the_faults_that_its_pairs_have(monkeypatch, execution):
    unsafe = 0
    for seed in range(60):
        rng, graph = random.Random(seed), random_graph(seed, execution, tasks=20)
        for task in graph["tasks"]:
            task["chain_id"] = (task["order_in_graph"] + 5) // 12
        graph["exclusive_chains"] = rng.choice([[[0, 1, 2, 3, 4]], [[0, 1, 2], [2, 3, 4]], [[0, 1, 3]]])
        document = json.loads(write_plan(memplan.plan(memplan.load(graph), effort=0)))
        for register in rng.sample(document["registers"], seed % 4):
            if "offset" in register:
                register["offset"] = rng.randrange(0, 32, 4)
        found = []
        for most in (0, 99):
            monkeypatch.setattr(exclusive_chains, "MOST_PAIRED", most)
            found.append(sorted(map(str, memplan.verify(document))))
        assert found[0] == found[1], seed
        unsafe += bool(found[0])
    assert 10 < unsafe < 50


def test_exclusive_chains_are_not_checked_pair_by_pair(monkeypatch):
    asked, real = [], clobbers.are_exclusive
    monkeypatch.setattr(clobbers, "are_exclusive", lambda *arguments: asked.append(0) or real(*arguments))
    plan = memplan.plan(memplan.load(chains_of_three(200) | {"exclusive_chains": [list(range(200))]}), effort=0)
    assert len(asked) < 2000
    assert plan.assumptions == (
        "no two of the chains 0, 1, 2, 3, 4, 5, 6, 7 and 192 more run at once, because they share bytes",
    )
