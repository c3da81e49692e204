"""Whatever an input says is honoured, named in a note, or refused."""

import json

import numpy as np
import pytest

import memplan
from places import FAULTS, SAMPLES

STEP = SAMPLES / "training_step.json"
ROWS = "id,lower,upper,size\na,0,2,4\nb,1,3,4\n"
INPUTS = {"x": np.zeros((5, 784), "float32"), "labels": np.zeros(5, "int64")}


def document(**keys):
    registers = [{"id": "x", "bytes": 8}, {"id": "y", "bytes": 8, "may_overwrite": ["x"]}, {"id": "w", "bytes": 8}]
    registers[-1] |= keys or {"external": True}
    tasks = [{"id": "t", "reads": ["x"], "writes": ["y"]}]
    return {"inputs": ["x"], "outputs": ["y"], "registers": registers, "tasks": tasks}


def graph():
    return memplan.load(document())


def arena():
    return memplan.Arena(memplan.plan(graph()), device="cpu")


def notes(cli, text, *options):
    return json.loads(cli("plan", "-", "--json", *options, stdin=text).stdout)["notes"]


def test_a_pinned_offset_column_is_honoured_and_its_output_can_be_read_again(cli, tmp_path):
    assert cli("plan", FAULTS / "pinned_offset_column.csv", "-o", tmp_path / "out.csv").exit_code == 0
    rows = ["id,lower,upper,size,pinned_offset,offset", "a,0,2,5,64,64", "b,1,3,7,,0"]
    assert (tmp_path / "out.csv").read_text().split() == rows
    assert cli("verify", tmp_path / "out.csv").exit_code == 0


def test_a_gap_past_the_lifetime_is_clipped(cli):
    result = json.loads(cli("plan", FAULTS / "gap_past_lifetime.csv", "--json").stdout)
    assert result["arena_bytes"] == 8 and "The gaps of 'a' reach outside" in result["notes"][0]


@pytest.mark.parametrize(("gaps", "size"), [("0-3", 8), ("0-1 7-9", 16), ("0-9@0:4", 12)])
def test_only_the_part_of_a_gap_within_the_lifetime_counts(cli, gaps, size):
    text = f"id,lower,upper,size,gaps\na,2,6,8,{gaps}\nb,1,3,8,\n"
    assert json.loads(cli("plan", "-", "--json", stdin=text).stdout)["arena_bytes"] == size


@pytest.mark.parametrize(
    "command", [["plan"], ["plan", "--show", "registers"], ["plan", "--json"], ["verify"]], ids=str
)
def test_every_column_that_is_not_read_is_named(cli, command):
    text = ",id,lower,upper,size,offset,bank,\n7,a,0,2,4,0,1,\n"
    assert "columns number 1, 'bank' are not read" in cli(*command, "-", stdin=text).stdout


def test_a_row_above_the_header_is_named_and_a_title_is_not(cli):
    assert "Line 1 is above the header" in notes(cli, "c,0,9,64\n" + ROWS)[0]
    assert notes(cli, "Buffers of 2024\n" + ROWS) == []


@pytest.mark.parametrize("flag", ["--keep-inputs", "--no-inplace"])
def test_an_option_that_has_no_effect_on_a_csv_is_named(cli, flag):
    assert notes(cli, ROWS, flag)[0].startswith(f"{flag} has no effect")


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"external": True, "pinned_offset": 0}, "pinned_offset"),
        ({"view_of": "y", "hint": 0}, "hint"),
        ({"view_of": "y", "register_num": 2}, "register_num"),
    ],
)
def test_a_key_that_can_have_no_effect_is_named(keys, key):
    (note,) = memplan.load(document(**keys)).notes
    assert note.startswith(key) and "'w'" in note


def test_an_offset_of_an_external_register_is_named(cli, tmp_path):
    memplan.plan(graph()).save(tmp_path / "plan.json")
    content = json.loads((tmp_path / "plan.json").read_text())
    content["registers"][-1]["offset"] = 0
    assert "nothing uses the offsets of 'w'" in cli("verify", "-", stdin=json.dumps(content)).stdout


@pytest.mark.parametrize(("effort", "codes"), [("1e100", (0, 0)), ("1e200", (2, 2))])
def test_an_effort_is_refused_unless_its_plan_can_be_read_again(cli, tmp_path, effort, codes):
    planned = cli("plan", "-", "--effort", effort, "-o", tmp_path / "plan.json", stdin=ROWS)
    assert (planned.exit_code, cli("verify", tmp_path / "plan.json").exit_code) == codes


@pytest.mark.parametrize(("value", "size"), [(None, 8), (1, 8), (np.True_, 8), (0, 16), (np.False_, 16)])
def test_a_flag_takes_what_is_plainly_true_or_false_and_none_is_its_default(value, size):
    assert memplan.plan(graph(), inplace=value).summary.arena_bytes == size


WRONG = {
    "overlap": lambda: memplan.plan(graph(), overlap="false"),
    "keep_inputs": lambda: memplan.plan(graph(), keep_inputs=["x"]),
    "mode": lambda: memplan.plan(graph(), mode=False),
    "effort": lambda: memplan.plan(graph(), effort=10**400),
    "progress": lambda: memplan.plan(graph(), progress=True),
    "is not a size": lambda: memplan.plan(graph(), capacity={"default": 8, "*": "much"}),
    "dims": lambda: memplan.load(STEP, dims=[1]),
    "keys of dims": lambda: memplan.load(STEP, dims={0: 1}),
    "shape of 'x'": lambda: memplan.load(STEP, shapes={"x": 3}),
    "shape of 'labels'": lambda: memplan.load(STEP, shapes={"labels": {3, 4}}),
    "sizes": lambda: memplan.load(STEP, sizes=64),
    "source": lambda: memplan.load("a\0b"),
    "save": lambda: memplan.plan(graph()).save(None),
    "key of buckets": lambda: memplan.PlanCache(STEP, buckets={"0": [8]}),
    "axis of 'x'": lambda: memplan.PlanCache(STEP, buckets={("x", -1): [8]}),
    "buckets for 0": lambda: memplan.PlanCache(STEP, buckets={0: 8}),
    "match no axis": lambda: memplan.PlanCache(STEP, buckets={("image", 0): [8]}).get(INPUTS),
    "the model": lambda: memplan.PlanCache(graph()),
    "sizes its own": lambda: memplan.PlanCache(lambda _: graph(), sizes={"x": 8}),
    "did you mean 'overlap'": lambda: memplan.PlanCache(STEP, overlaps=True),
    "inputs": lambda: memplan.PlanCache(STEP).get([np.zeros(3)]),
    "whole number or a name": lambda: memplan.TensorMeta(shape=(2.5,), dtype="int8"),
    "shape": lambda: memplan.TensorMeta(shape="batch", dtype="int8"),
    "dtype": lambda: memplan.TensorMeta(shape=(), dtype=None),
    "stop_gradient": lambda: memplan.TensorMeta(shape=(), dtype="int8", stop_gradient="no"),
    "update": lambda: memplan.assert_memory(graph(), capacity=8, update="false"),
    "baseline": lambda: memplan.assert_memory(graph(), baseline=3),
    "no option": lambda: memplan.assert_memory(graph(), capacity=8, colour=1),
    "verify": lambda: memplan.Arena(memplan.plan(graph()), device="cpu", verify=""),
    "no copy": lambda: arena().array("x", copy_index=0.5),
    "takes a memplan.Arena": lambda: memplan.Executor(memplan.plan(graph()), {}),
    "kernels": lambda: memplan.Executor(arena(), [print]),
    "kernel for 't'": lambda: memplan.Executor(arena(), {"t": "relu"}),
    "feed": lambda: memplan.Executor(arena(), {"t": print}).run(feed={}),
}


@pytest.mark.parametrize("words", WRONG)
def test_an_argument_of_the_wrong_type_is_named(words):
    with pytest.raises(memplan.InputError, match=words):
        WRONG[words]()


def test_buckets_that_a_function_never_uses_get_a_warning():
    with pytest.warns(RuntimeWarning, match="match no axis"):
        memplan.PlanCache(lambda _: graph(), buckets={5: [8]}).get(INPUTS)


def test_planning_a_plan_again_names_the_restrictions_that_are_lost(cli, tmp_path):
    memplan.plan(graph(), keep_inputs=True).save(tmp_path / "plan.json")
    assert "was made with --keep-inputs" in cli("plan", tmp_path / "plan.json").stdout
    assert "was made with" not in cli("plan", tmp_path / "plan.json", "--keep-inputs").stdout
