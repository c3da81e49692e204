"""Running catches what is unsafe and passes what is safe. The verifier appears only as the second opinion."""

import random
from dataclasses import replace

import numpy as np
import pytest

import memplan
from arena_plans import corruptions, line_of_tasks, moved, planned, without_ctrl
from memplan.arena.devices import Device
from memplan.arena.pattern_run import run_patterns
from memplan.arena.patterns import CLEAN, HostPatterns
from memplan.model.plans import Memory
from places import SAMPLES
from random_graphs import EXECUTIONS, random_graph

pytestmark = pytest.mark.usefixtures("chosen_device")


def random_plan(seed, execution):
    return memplan.plan(memplan.load(random_graph(seed, execution)), effort=0)


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_safe_plans_run_clean(execution):
    for seed in range(60):
        assert not corruptions(random_plan(seed, execution), seed=seed, scale=seed % 2), seed


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_a_moved_register_is_caught_just_when_the_verifier_finds_a_clobber(execution):
    caught = 0
    for seed in range(80):
        plan, rng = random_plan(seed, execution), random.Random(seed)
        written = [r for r in plan.graph.registers if r.id.startswith("r") and r.bytes and r.view_of is None]
        ordinary = [r for r in written if r.enable_mem_sharing and r.register_num == 1 and r.type != "other"]
        if len(ordinary) < 2:
            continue
        one, other = rng.sample(ordinary, 2)
        broken = moved(plan, one.id, plan.placements[other.id].offset)
        faults = [fault for fault in memplan.verify(broken) if fault.kind in ("clobber", "inplace")]
        found = corruptions(broken, scale=seed % 2)
        caught += bool(found)
        # Sharing a private register need not lose a byte, and turns order more than the verifier counts on.
        unordered = any(word in f.message for f in faults for word in ("still needs", "nothing makes", "both"))
        if unordered and not plan.graph.exclusive_chains:
            assert found, seed
        assert faults or not found, seed
    assert caught > 30


@pytest.mark.parametrize("execution", ["dataflow", "pipelined"])
def test_every_dropped_ctrl_register_is_caught(execution):
    dropped = 0
    for seed in range(40):
        graph = random_graph(seed, execution)
        # Turns, and the caller's wait to refill an input, can happen to do a ctrl register's work.
        graph.pop("exclusive_chains", None)
        for register in graph["registers"]:
            if register["id"] in graph["inputs"] and execution == "pipelined":
                register["persistable"] = True
        plan = memplan.plan(memplan.load(graph | ({"inputs": []} if execution == "pipelined" else {})), effort=0)
        for index, ctrl in enumerate(plan.ctrl_registers):
            assert corruptions(without_ctrl(plan, index)), (seed, ctrl)
            dropped += 1
    assert dropped > 30


@pytest.mark.parametrize("name", ["lenet_train", "mlp_train_gradacc"])
def test_a_oneflow_plan_needs_each_of_its_ctrl_registers(name):
    plan = memplan.plan(memplan.load(SAMPLES / "oneflow" / f"{name}.plan.pb.gz"), effort=0)
    assert plan.ctrl_registers
    assert not corruptions(plan, scale=True, iterations=3)
    for index in range(0, len(plan.ctrl_registers), 3):
        assert corruptions(without_ctrl(plan, index), scale=True, iterations=2, orders=1), plan.ctrl_registers[index]


@pytest.mark.parametrize("scale", [False, True])
def test_the_victim_and_the_culprit_are_named(scale):
    plan = line_of_tasks()
    first = corruptions(moved(plan, "b", plan.placements["a"].offset + 8), scale=scale)[0]
    assert (first.register, first.task, first.culprit, first.culprit_task) == ("a", "make_b", "b", "make_b")
    assert (first.iteration, first.order, first.address) == (0, "planned", plan.placements["a"].offset + 8)


def test_bytes_may_be_lent_in_a_gap_but_not_those_that_it_keeps():
    graph = {
        "registers": [
            {"id": "long", "bytes": 16, "gaps": [{"lower": 1, "upper": 2, "end": 8}]},
            {"id": "short", "bytes": 8},
        ],
        "tasks": [{"id": "t0", "writes": ["long"]}, {"id": "t1", "writes": ["short"]}, {"id": "t2", "reads": ["long"]}],
    }
    plan = memplan.plan(memplan.load(graph))
    assert plan.summary.arena_bytes == 16
    assert not corruptions(plan)
    assert [found.register for found in corruptions(moved(plan, "short", 7))] == ["long"]
    assert corruptions(replace(plan, graph=replace(plan.graph, execution="dataflow")))


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_chains_share_only_under_their_promise(execution):
    registers = [{"id": name, "bytes": 64} for name in "ab"]
    tasks = [
        {"id": f"{role}_{name}", role: [name], "chain_id": chain}
        for chain, name in enumerate("ab")
        for role in ("writes", "reads")
    ]
    plan = planned(registers, tasks, execution=execution, exclusive_chains=[[0, 1]])
    assert plan.summary.arena_bytes == 64
    assert not corruptions(plan)
    assert corruptions(replace(plan, graph=replace(plan.graph, exclusive_chains=())))


def test_state_that_nothing_reads_is_checked_at_the_end():
    plan = planned(
        [{"id": "s", "bytes": 8, "persistable": True}, {"id": "a", "bytes": 8}], [{"id": "t", "writes": ["a"]}]
    )
    (found,) = corruptions(moved(plan, "a", plan.placements["s"].offset))
    assert (found.register, found.task, found.culprit) == ("s", None, "a")


def test_every_copy_in_flight_is_used():
    plan = line_of_tasks("pipelined", copies=5)
    assert not corruptions(plan)
    assert corruptions(moved(plan, "b", plan.placements["a"].offset + 4 * 128))


def test_a_register_out_of_bounds_is_reported_and_harms_nothing():
    plan = line_of_tasks()
    outcome = run_patterns(replace(plan, memories={"default": Memory(100, 8)}), Device())
    assert outcome.misplacements and not outcome.corruptions


def test_any_wrong_byte_of_any_range_is_found():
    memory = np.zeros(40, np.uint8)
    patterns = HostPatterns({"m": memory}, 1)
    for begin in range(10):
        for end in range(begin + 1, 34, 3):
            memory[:] = 0
            patterns.write("m", begin, end, 0x0807060504030201)
            assert memory.tolist() == [address % 8 + 1 if begin <= address < end else 0 for address in range(40)]
            for address in range(40):
                patterns.clear()
                kept, memory[address] = memory[address], 99
                patterns.check("m", begin, end, 0x0807060504030201, 0)
                assert patterns.findings()[0] == (address * 256 + 99 if begin <= address < end else CLEAN)
                memory[address] = kept
