"""What holds for all passes alike: pins, filled views, vanishing memories, and the clock."""

import json
import random
import signal
from dataclasses import replace

import pytest

import memplan
from graph_builders import any_order, chain, graph
from memplan.passes.context import PassResult
from memplan.passes.driver import placer
from memplan.passes.precedence import apply_order
from memplan.solve.budget import Budget, Clock
from pass_contexts import replace_pass
from random_graphs import EXECUTIONS, random_graph, with_overlaps

REWRITES = {"reorder": True, "fuse": True, "recompute": True}
CHEAP = {"kind": "elementwise"}


def fitted(given, **options):
    return memplan.fit(given, **options)


def two_sums(**keys):
    """Both large registers are live at once, until the order changes."""
    return graph({"a": 100, "b": 100, "c": 1, "d": 1}, "> a", "> b", "a > c", "b > d", outputs=["c", "d"], **keys)


def pinned_as_planned(seed):
    """Valid, but only just: many pins share bytes, some of them in place."""
    rng = random.Random(seed)
    given = memplan.load(with_overlaps(random_graph(seed, EXECUTIONS[seed % 2]), seed))
    spots = memplan.plan(given, effort=0).placements
    registers = tuple(
        replace(r, pinned_offset=spots[r.id].offset) if r.id in spots and not r.view_of and rng.random() < 0.8 else r
        for r in given.registers
    )
    return replace(given, registers=registers, tasks=tuple(replace(task, **CHEAP) for task in given.tasks))


def test_pins_that_a_plain_plan_takes_never_stop_a_pass():
    planned = 0
    for seed in range(40):
        try:
            plain = memplan.plan(given := pinned_as_planned(seed), effort=0)
        except memplan.InputError:
            continue
        plan = fitted(given, capacity=1, effort=0, overlap=True, across_chains=True, **REWRITES)
        assert plan.summary.arena_bytes <= plain.summary.arena_bytes, seed
        planned += 1
    assert planned > 20


def test_any_order_keeps_registers_on_one_pin_apart():
    registers = {name: {"bytes": 8, "pinned_offset": offset} for name, offset in {"a": 0, "b": 4, "c": 8}.items()}
    given = graph(registers | {"d": 4}, "> a", "a >", "> b", "b >", "> c", "c >", "> d")
    orders = [any_order(given, seed) for seed in range(20)]
    assert all(memplan.plan(other, effort=0).status == "fits" for other in orders)
    assert sum(other != given for other in orders) > 10


def test_pins_may_rely_on_an_overlap():
    result = {"bytes": 8, "pinned_offset": 0, "may_overlap": [{"register": "a", "min_distance": 2}]}
    given = graph({"a": {"bytes": 8, "pinned_offset": 2}, "b": result}, "> a", "a > b")
    assert memplan.plan(given, overlap=True).summary.arena_bytes == 10
    with pytest.raises(memplan.InputError, match="collide"):
        memplan.plan(given, reorder=True)


@pytest.mark.parametrize(
    ("name", "tasks"),
    [
        ("reorder", ["> all", "all > big", "> next", "next > part", "big > sum", "sum > end"]),
        ("fuse", ["> all", ("all > next", CHEAP), "> part", ("next > end", CHEAP), "> big sum"]),
        ("recompute", ["> all", "> part", "> big", "big > sum", "sum all > end next"]),
    ],
)
def test_a_task_that_fills_a_view_keeps_its_place_among_the_readers(name, tasks):
    registers = {"all": 200, "part": {"bytes": 100, "view_of": "all"}, "big": 500, "sum": 1, "next": 200, "end": 1}
    given = graph(registers, *tasks, outputs=["end"])
    assert history(memplan.plan(given, capacity=1, **{name: True}).graph) == history(given)


def history(given):
    """For each task that reads `all`, or a clone of it: whether it has been filled by then."""
    filled, seen = set(), []
    bases = {register.id: register.view_of for register in given.registers}
    for task in given.tasks:
        assert not task.updates
        seen += [name in filled for name in task.reads if name.startswith("all")]
        filled.update(bases[name] for name in task.writes)
    return seen


def test_a_memory_may_vanish_in_a_fusion():
    registers = {"x": 8, "inner": {"bytes": 8, "memory": "sram"}, "y": 8}
    given = graph(registers, ("x > inner", CHEAP), ("inner > y", CHEAP), ("y >", {"chain_id": 1}), inputs=["x"])
    assert fitted(given, capacity=1, across_chains=True, **REWRITES).status == "infeasible"


def test_buffers_are_refused_before_any_pass_runs(monkeypatch):
    replace_pass(monkeypatch, "reorder", None)
    with pytest.raises(memplan.InputError, match="--execution pipelined"):
        memplan.plan(two_sums(), reorder=True, buffers=True)


def test_buffers_do_not_mind_that_fusion_has_left_no_choice():
    registers = {"x": 8, "inner": {"bytes": 8, "max_register_num": 2}, "y": 8}
    given = graph(registers, ("x > inner", CHEAP), ("inner > y", CHEAP), inputs=["x"], execution="pipelined")
    assert [record["changed"] for record in memplan.plan(given, fuse=True, buffers=True).passes] == [True, False]


def test_the_ladder_shows_the_time_that_buffers_buy(cli, tmp_path):
    (tmp_path / "graph.json").write_text(json.dumps(chain([3, 2])))
    for command in ("fit", "plan"):
        shown = cli(command, tmp_path / "graph.json", "--buffers", "--capacity", "1MiB").stdout
        assert shown.count("time per iteration from 5 to 3") == 1


def test_the_ladder_ends_at_the_plan_when_the_waits_are_dropped_again():
    registers = {"a": 100, "b": 100, "c": 1, "d": 60, "e": 1}
    other = {"chain_id": 1}
    tasks = (("> a", CHEAP), ("a > b", CHEAP), ("b > c", {"kind": "reduction"}), ("> d", other), ("d > e", other))
    plan = fitted(graph(registers, *tasks), capacity=100, across_chains=True, fuse=True)
    assert [rung.step for rung in plan.ladder][-3:] == ["across_chains", "fuse", "across_chains"]
    assert (plan.ladder[-1].arena_bytes, plan.ctrl_registers) == (plan.summary.arena_bytes, ())


def test_a_pass_that_time_did_not_allow_is_named_and_rules_nothing_out():
    plan = fitted(two_sums(), capacity=150, time_limit=0)
    assert [(rung.step, rung.price) for rung in plan.ladder[1:]] == [
        ("inplace", "no gain"),
        ("reorder", "not tried, for lack of time"),
    ]
    assert (plan.status, plan.summary.proof, plan.summary.cut_short) == ("unknown", (), True)


def test_ctrl_c_in_a_pass_keeps_the_plan_so_far(monkeypatch, interruptible):
    def interrupted(given, goal):
        signal.raise_signal(signal.SIGINT)
        assert goal.budget.clock.must_stop()

    replace_pass(monkeypatch, "fuse", interrupted)
    plan = memplan.plan(two_sums(), time_limit=1000, **REWRITES)
    assert (plan.summary.arena_bytes, plan.summary.cut_short) == (102, True)
    assert plan.passes[-1]["tried"] is False


def test_a_search_leaves_time_for_the_next(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    keeper = placer.TimeShares(Budget(1, 1, Clock(8)), is_shared=True)
    first = keeper.next_budget().clock
    now[0] = 5
    assert first.must_stop() and keeper.ran_out()
    assert not keeper.is_up() and not keeper.next_budget().clock.must_stop()


def test_a_header_warns_that_the_order_is_not_the_inputs(tmp_path):
    for reorder in (False, True):
        memplan.plan(two_sums(), reorder=reorder).save(tmp_path / "net.h")
        assert ("--reorder changed the tasks" in (tmp_path / "net.h").read_text()) == reorder


def test_the_next_value_is_not_ruled_out_after_a_pass(cli, tmp_path):
    document = {"registers": [{"id": "a", "shape": ["n"], "dtype": "int8"}], "tasks": [{"id": "t", "writes": ["a"]}]}
    (tmp_path / "graph.json").write_text(json.dumps(document))
    for flags, verdict in (((), "infeasible"), (("--reorder",), "unknown")):
        result = cli("fit", tmp_path / "graph.json", "--capacity", 5, "--largest", "n", "--json", *flags)
        assert json.loads(result.stdout)["next"] == verdict


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"overlap": True}, "may overlap"),
        ({"across_chains": True}, "two chains"),
        ({"fuse": True}, "can be fused"),
        ({"recompute": True, "capacity": 1000}, "fits without"),
    ],
)
def test_a_pass_with_nothing_to_work_on_says_why(options, words):
    assert words in memplan.plan(two_sums(), **options).passes[0]["price"]


def test_a_candidate_whose_pins_collide_is_only_a_dead_end(monkeypatch):
    pinned = {"bytes": 8, "pinned_offset": 0}
    given = graph({"a": pinned, "b": pinned}, "> a", "a >", "> b")
    worse = apply_order(given, [given.tasks[at] for at in (0, 2, 1)])
    replace_pass(monkeypatch, "recompute", lambda *_: PassResult(worse, {}))
    plan = memplan.plan(given, recompute=True)
    assert plan.graph == given and "the pinned offsets of 'a'" in plan.passes[0]["price"]


def test_planning_again_without_the_pass_says_why_the_file_was_smaller(cli, tmp_path):
    result = {"bytes": 8, "may_overlap": [{"register": "a", "min_distance": 2}]}
    memplan.plan(graph({"a": 8, "b": result}, "> a", "a > b"), overlap=True).save(tmp_path / "plan.json")
    assert "smaller than these options allow" in cli("plan", tmp_path / "plan.json").stdout
    assert "smaller than these options allow" not in cli("plan", tmp_path / "plan.json", "--overlap").stdout
