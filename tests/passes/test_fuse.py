"""What --fuse joins, and what it leaves apart. test_passes_keep_results.py runs its kernels."""

import random

import pytest

import memplan
from memplan.passes.fuse.kernel import MAX_MEMBERS
from memplan.passes.fuse.levels import LevelChange, Levels
from random_graphs import EXECUTIONS, random_graph


def step(name, reads, kind="elementwise", size=8, result=None, **keys):
    """A task and its one result, which has its name in lower case."""
    register = {"id": name.lower(), "shape": [size], "dtype": "uint8", **(result or {})}
    return register, {"id": name, "reads": reads.split(), "writes": [name.lower()], "kind": kind, **keys}


def over(names):
    return {"may_overwrite": names.split()}


def fused(*steps, outputs=None, inputs=None, **options):
    given = [{"id": name, "shape": [size], "dtype": "uint8"} for name, size in (inputs or {"x": 8}).items()]
    document = {
        "inputs": [register["id"] for register in given],
        "outputs": (outputs or steps[-1][0]["id"]).split(),
        "registers": given + [register for register, _ in steps],
        "tasks": [task for _, task in steps],
    }
    return memplan.plan(memplan.load(document), fuse=True, **options)


def kernels(plan):
    return ["".join(task.members) or task.id for task in plan.graph.tasks]


def register(plan, name):
    return next(register for register in plan.graph.registers if register.id == name)


def test_inner_registers_vanish():
    plan = fused(
        step("A", "x", "broadcast", 64, layer="net/block.1/up"),
        step("B", "a", size=64, layer="net/block.1/act"),
        step("C", "b", "reduction", 1, layer="net/block.12"),
    )
    (task,) = plan.graph.tasks
    assert (task.members, task.reads, task.writes) == (("A", "B", "C"), ("x",), ("c",))
    assert (task.op, task.cost, task.layer) == ("fusion", 192, "net/block")
    assert [register.id for register in plan.graph.registers] == ["x", "c"]
    assert (plan.passes[0]["bytes_before"], plan.summary.arena_bytes) == (128, 9)


@pytest.mark.parametrize(
    ("first", "second", "kinds"),
    [
        ("elementwise", "elementwise", ["elementwise"]),
        ("broadcast", "elementwise", ["broadcast"]),
        ("broadcast", "injective", ["injective"]),
        ("injective", "reduction", ["reduction"]),
        ("reduction", "elementwise", ["reduction"]),
        ("reduction", "injective", ["reduction", "injective"]),
        ("reduction", "reduction", ["reduction", "reduction"]),
        ("opaque", "elementwise", ["opaque", "elementwise"]),
        ("elementwise", "unheard of", ["elementwise", "unheard of"]),
    ],
)
def test_the_kind_comes_from_the_members(first, second, kinds):
    assert [task.kind for task in fused(step("A", "x", first), step("B", "a", second)).graph.tasks] == kinds


@pytest.mark.parametrize(
    "keys",
    [
        {"chain_id": 1},
        {"stage": 1},
        {"role": "backward"},
        {"effects": True},
        {"updates": ["x"]},
        {"runs": 2},
        {"result": {"memory": "sram"}},
        {"result": {"pinned_offset": 32}},
        {"result": {"type": "selected_rows"}},
    ],
)
def test_boundaries_hold(keys):
    assert kernels(fused(step("A", "x", **keys), step("B", "a"))) == ["A", "B"]
    assert kernels(fused(step("A", "x"), step("B", "a", **keys))) == ["A", "B"]


@pytest.mark.parametrize(
    "between",
    [
        step("M", "a", "opaque"),
        step("M", "", "opaque", after=["A"]),
        step("M", "", "opaque", updates=["x"]),
        step("M", "x", "opaque", effects=True),
    ],
)
def test_a_task_never_moves_past_one_that_depends_on_it(between):
    assert kernels(fused(step("A", "x"), between, step("B", "a m"))) == ["A", "M", "B"]
    assert kernels(fused(step("A", "x"), step("M", "", "opaque"), step("B", "a m"))) == ["M", "AB"]


def test_waits_pass_to_the_fusion():
    plan = fused(
        step("W", "", "opaque", 0),
        step("A", "x", after=["W"]),
        step("B", "a", after=["A"]),
        step("C", "b", "opaque", after=["A", "B"]),
    )
    assert [task.after for task in plan.graph.tasks] == [(), ("W",), ("fused:B",)]


def test_a_cheap_producer_is_cloned_into_both_fusions():
    plan = fused(step("P", "x", "broadcast", 64), step("A", "p", size=64), step("B", "p", size=64), outputs="a b")
    assert kernels(plan) == ["PA", "PB"]
    assert (plan.summary.extra_cost, plan.passes[0]["clones"]) == (64, 1)


def test_a_costly_producer_runs_once_and_results_keep_their_order():
    plan = fused(step("P", "x", cost=100), step("A", "p", cost=1), step("B", "p", cost=1), outputs="b a")
    assert kernels(plan) == ["PA", "B"]
    assert (plan.graph.tasks[0].writes, plan.summary.extra_cost) == (("p", "a"), 0)


def test_a_fusion_that_would_raise_the_peak_is_left_out():
    plan = fused(
        step("S", "x", "reduction", 4),  # fused with T, it would keep x through the peak at BIG
        step("BIG", "", "opaque", 100),
        step("SMALL", "big", "opaque", 4),
        step("U", "small", size=4),
        step("T", "s u", size=4),
        inputs={"x": 64},
    )
    assert kernels(plan) == ["S", "BIG", "SMALL", "UT"]
    assert plan.summary.arena_bytes == 108


def test_a_fusion_runs_in_place_only_if_every_path_keeps_the_index():
    def overwritten(*steps):
        return register(fused(*steps, keep_inputs=True), "c").may_overwrite

    assert overwritten(step("A", "x", result=over("x")), step("C", "a", result=over("a"))) == ("x",)
    assert overwritten(step("A", "x"), step("C", "a x", result=over("x"))) == ("x",)
    assert overwritten(step("A", "x"), step("C", "a", result=over("a"))) == ()
    assert overwritten(step("A", "x", "injective"), step("C", "a x", result=over("a x"))) == ()
    assert overwritten(step("A", "x", "reduction"), step("C", "a x", result=over("a x"))) == ()


def test_views_inside_a_fusion_vanish():
    reshape = step("V", "a", "injective", result={"view_of": "a"})
    plan = fused(step("A", "x", result=over("x")), reshape, step("B", "v", result=over("v")))
    assert kernels(plan) == ["AVB"] and plan.placements["b"].overwrites == "x"


def test_an_overlap_does_not_survive():
    pad = step("B", "a x", "injective", result={"may_overlap": [{"register": "x", "min_distance": 2}]})
    plan = fused(step("A", "x"), pad)
    assert kernels(plan) == ["AB"] and register(plan, "b").may_overlap == ()


def test_a_long_chain_is_split_and_the_plan_can_be_read_back(tmp_path):
    steps = [step(f"T{i}", f"t{i - 1}" if i else "x") for i in range(2 * MAX_MEMBERS + 5)]
    plan = fused(*steps)
    assert [len(task.members) for task in plan.graph.tasks] == [5, MAX_MEMBERS, MAX_MEMBERS]
    plan.save(tmp_path / "plan.json")
    assert memplan.load_plan(tmp_path / "plan.json").graph.tasks == plan.graph.tasks


def test_graphs_with_every_feature_stay_valid_and_safe():
    changed = 0
    for seed in range(150):
        rng, document = random.Random(seed), random_graph(seed, EXECUTIONS[seed % 3])
        for task in document["tasks"]:
            task["kind"] = rng.choice(["elementwise", "elementwise", "injective", "reduction"])
        changed += memplan.plan(memplan.load(document), fuse=True, effort=0.01).passes[0]["changed"]
    assert changed >= 15


def test_exclusive_chains_do_not_come_to_wait_for_each_other():
    document = {"exclusive_chains": [[0, 1]], "inputs": ["x"], "outputs": ["b"]}
    steps = [
        step("E", "", "opaque", chain_id=0),
        step("F", "e", "opaque", chain_id=1),
        step("A", "x", chain_id=2),
        step("B", "a f", chain_id=2),  # with A in it, G would wait for F
        step("G", "a", "opaque", chain_id=0),
    ]
    registers = [{"id": "x", "shape": [8], "dtype": "uint8"}, *(register for register, _ in steps)]
    document |= {"registers": registers, "tasks": [task for _, task in steps]}
    steps[2][0]["enable_mem_sharing"] = False
    registers[0]["enable_mem_sharing"] = False
    assert kernels(memplan.plan(memplan.load(document), fuse=True)) == list("EFABG")


def test_levels_agree_with_a_plain_list():
    rng, plain = random.Random(0), [0] * 2000
    levels = Levels(len(plain), [])
    for _ in range(200):
        lower, upper = sorted(rng.sample(range(len(plain) + 1), 2))
        assert levels.highest(lower, upper) == max(plain[lower:upper])
        levels.add(span := LevelChange(lower, upper, rng.randint(-9, 9)))
        plain[lower:upper] = [level + span.bytes for level in plain[lower:upper]]
    assert levels.peak() == max(plain)
