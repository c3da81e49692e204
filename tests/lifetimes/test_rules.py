"""Small literal graphs, each named for the rule that it shows."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

import memplan
from graph_builders import graph


def arena(*arguments, **top):
    return memplan.plan(graph(*arguments, **top)).summary.arena_bytes


def moved(plan, name, **changes):
    return replace(plan, placements={**plan.placements, name: plan.placements[name]._replace(**changes)})


OTHER_CHAIN = {"chain_id": 1}
ON_A = {"bytes": 8, "may_overwrite": ["a"]}


def test_a_register_with_an_outside_user_takes_dead_bytes_but_keeps_its_own():
    assert arena({"a": 8, "b": 8}, "> a", "> b", ("b >", OTHER_CHAIN)) == 8
    assert arena({"a": 8, "b": 8}, "> a", ("a >", OTHER_CHAIN), "> b") == 16


def test_an_input_of_several_chains_is_not_shared():
    plan = memplan.plan(graph({"x": 8, "a": 8}, "x >", ("x >", OTHER_CHAIN), "> a", inputs=["x"]))
    assert (plan.placements["x"].mem_shared_id, plan.summary.shared_bytes) == (-1, 8)


@pytest.mark.parametrize(
    ("registers", "tasks", "top", "size"),
    [
        ({"a": 8, "b": ON_A}, ["> a", "a > b"], {}, 8),
        ({"a": 8, "b": ON_A}, ["> a", "a > b", "a >"], {}, 16),
        ({"a": 8, "b": ON_A}, ["> a", "a > b"], {"outputs": ["a"]}, 16),
        ({"a": 8, "b": ON_A}, ["> a", ("a > b", OTHER_CHAIN)], {}, 16),
        ({"a": 8, "b": ON_A, "c": ON_A}, ["> a", "a > b c"], {}, 16),
        ({"a": 7, "b": ON_A}, ["> a", "a > b"], {"alignment": 8}, 8),
        ({"a": 8, "v": {"bytes": 4, "view_of": "a"}, "b": ON_A}, ["> a", "a > v", "a v > b"], {}, 16),
        ({"z": 8, "a": {"bytes": 8, "view_of": "z"}, "b": ON_A}, ["> z", "z > a", "a > b"], {}, 8),
        ({"a": {"bytes": 8, "pinned_offset": 0}, "b": ON_A}, ["> a", "a > b"], {}, 8),
        ({"a": {"bytes": 8, "pinned_offset": 0}, "b": ON_A | {"pinned_offset": 8}}, ["> a", "a > b"], {}, 16),
    ],
)
def test_in_place(registers, tasks, top, size):
    assert arena(registers, *tasks, **top) == size


def test_exclusive_chains_share_but_outputs_stay_whole():
    tasks = ("> a", "a > p", ("> b", OTHER_CHAIN), ("b > q", OTHER_CHAIN))
    plan = memplan.plan(graph({"a": 8, "p": 1, "b": 8, "q": 1}, *tasks, outputs=["p", "q"], exclusive_chains=[[0, 1]]))
    assert plan.summary.arena_bytes == 10
    assert memplan.verify(replace(plan, graph=replace(plan.graph, exclusive_chains=())))


def test_exclusive_chains_that_must_interleave_are_refused():
    with pytest.raises(memplan.InputError, match="wait for each other"):
        graph({"a": 1, "b": 1}, "> a", ("a > b", OTHER_CHAIN), "b >", exclusive_chains=[[0, 1]])


@pytest.mark.parametrize("execution", ["sequential", "dataflow", "pipelined"])
@pytest.mark.parametrize(("runs", "size"), [((4, 4, 4), 8), ((4, 1, 4), 16), ((1, 1, 4), 16)])
def test_only_tasks_that_run_equally_often_share(execution, runs, size):
    tasks = [(text, {"runs": count}) for text, count in zip(["> a", "a >", "> b"], runs, strict=True)]
    assert arena({"a": 8, "b": 8}, *tasks, execution=execution) == size


@pytest.mark.parametrize("ban", [{"persistable": True}, {"enable_mem_sharing": False}, {"type": "other"}])
def test_a_ban_on_a_view_holds_for_its_base(ban):
    plan = memplan.plan(graph({"a": 8, "v": {"bytes": 8, "view_of": "a", **ban}, "b": 8}, "> a", "v >", "> b"))
    assert plan.summary.arena_bytes == 16
    assert memplan.verify(moved(plan, "b", offset=plan.placements["a"].offset))[0].kind == "clobber"


def test_no_task_uses_a_register_in_its_gap():
    with pytest.raises(memplan.InputError, match="'t2' uses 'a' in its gap"):
        graph({"a": {"bytes": 8, "gaps": [{"lower": 1, "upper": 3}]}, "b": 8}, "> a", "> b", "a b >")


@pytest.mark.parametrize("chain", [0, 1, 2])
@pytest.mark.parametrize("top", [{"inputs": ["x"]}, {"outputs": ["b"]}])
def test_exclusive_chains_still_reuse_bytes_within_each(chain, top):
    own = [(text, {"chain_id": chain}) for text in ["> x"] * ("outputs" in top) + ["x > a", "a > b"]]
    others = [(f"> {name}", {"chain_id": (chain + step) % 3}) for step, name in ((1, "p"), (2, "q"))]
    three = graph({"x": 1000, "a": 1, "b": 1000, "p": 1, "q": 1}, *own, *others, exclusive_chains=[[0, 1, 2]], **top)
    assert memplan.plan(three).summary.arena_bytes == 1001
    assert memplan.plan(three, mode="blocks").summary.lower_bound_bytes <= 1001


def test_an_update_can_entangle_exclusive_chains():
    with pytest.raises(memplan.InputError, match="wait for each other"):
        graph({"a": 1}, "> a", (">", {"chain_id": 1, "updates": ["a"]}), "a >", exclusive_chains=[[0, 1]])


def test_a_proof_among_overlapping_groups_of_exclusive_chains():
    tasks = [(f"> {name}", {"chain_id": chain}) for chain, name in enumerate("abc")]
    registers = {"a": 1, "b": 1, "c": 1, "s": {"bytes": 100, "persistable": True}}
    assert memplan.plan(graph(registers, *tasks, exclusive_chains=[[0, 1], [1, 2]]), capacity=50).summary.proof == (
        "s",
    )


def test_interleaved_exclusive_chains_are_not_exported_on_merge_chains(tmp_path):
    two = graph({"a": 8, "b": 8}, "> a", ("> b", OTHER_CHAIN), "a >", exclusive_chains=[[0, 1]])
    with pytest.raises(memplan.OutputError, match="interleave"):
        memplan.plan(two).save(tmp_path / "out.csv")


def test_offsets_are_multiples_of_the_element_size():
    registers = {"odd": 3, "wide": {"shape": [1], "dtype": "float64"}, "state": {"bytes": 5, "persistable": True}}
    plan = memplan.plan(graph(registers, "> odd wide"))
    assert plan.placements["wide"].offset % 8 == 0
    assert (plan.summary.arena_bytes, plan.memories["default"].alignment) == (16, 8)


def test_chains_keep_off_each_others_pins():
    registers = {"a": {"bytes": 4, "pinned_offset": 4}, "b": 4, "c": {"bytes": 4, "pinned_offset": 0}, "d": 4}
    assert arena(registers, "> a b", ("> c d", OTHER_CHAIN)) == 16
    with pytest.raises(memplan.InputError, match="may not share"):
        arena(registers | {"c": {"bytes": 8, "pinned_offset": 0}}, "> a b", ("> c d", OTHER_CHAIN))


def test_a_capacity_for_one_memory():
    two = graph({"a": 8, "b": {"bytes": 100, "memory": "dram"}}, "> a b")
    assert memplan.plan(two, capacity={"default": 8}).status == "fits"
    refused = memplan.plan(two, capacity=8)
    assert (refused.status, refused.summary.proof) == ("infeasible", ("b",))
    with pytest.raises(memplan.InputError, match="no memory 'sram'"):
        memplan.plan(two, capacity={"sram": 8})


@pytest.fixture
def plan():
    registers = {"a": {"bytes": 8, "alignment": 4}, "b": 8, "c": 8}
    return memplan.plan(graph(registers, "> a", "a > b", "b > c", execution="pipelined"), mode="blocks")


def test_a_fault_names_both_registers_the_tasks_and_the_bytes(plan):
    start = plan.placements["a"].offset
    fault = memplan.verify(moved(plan, "b", offset=start))[0]
    assert (fault.kind, fault.registers, fault.tasks) == ("clobber", ("a", "b"), ("t1", "t1"))
    assert f"'t1' writes 'b' over 'a' at bytes {start} to {start + 8}" in str(fault)


@pytest.mark.parametrize(
    ("name", "changes", "kind"),
    [
        ("a", {"offset": 100}, "bounds"),
        ("a", {"offset": -8}, "bounds"),
        ("a", {"offset": 2}, "alignment"),
        ("c", {"mem_shared_id": 9}, "block"),
        ("b", {"mem_shared_id": 0}, "block"),
        ("b", {"overwrites": "a"}, "inplace"),
    ],
)
def test_structural_faults(plan, name, changes, kind):
    assert kind in [fault.kind for fault in memplan.verify(moved(plan, name, **changes))]


def test_a_register_with_no_offset_is_a_fault(plan):
    placements = {name: spot for name, spot in plan.placements.items() if name != "b"}
    assert [fault.kind for fault in memplan.verify(replace(plan, placements=placements))] == ["placement"]


def test_a_guard_needs_the_right_lag(plan):
    [guard] = plan.ctrl_registers
    assert {f.kind for f in memplan.verify(replace(plan, ctrl_registers=(guard._replace(lag=2),)))} == {"clobber"}
    assert "deadlock" in {f.kind for f in memplan.verify(replace(plan, ctrl_registers=(guard._replace(lag=0),)))}


def test_an_unsafe_plan_is_neither_saved_nor_returned(plan, tmp_path, monkeypatch):
    with pytest.raises(memplan.OutputError, match="unsafe"):
        replace(plan, ctrl_registers=()).save(tmp_path / "plan.json")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("memplan.solve.placing.ctrl_registers", lambda *_: ())
    with pytest.raises(memplan.MemplanError, match="unsafe plan"):
        memplan.plan(plan.graph)


def test_a_notebook_shows_the_chart(plan):
    assert ElementTree.fromstring(plan._repr_svg_()).tag.endswith("svg")
