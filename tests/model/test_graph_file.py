import copy
import json

import pytest

import memplan
from places import ROOT, SAMPLES

MLP = {
    "memplan": 1,
    "execution": "pipelined",
    "mode": "blocks",
    "alignment": 256,
    "inputs": ["x"],
    "outputs": ["y"],
    "registers": [
        {"id": "x", "shape": [1, 784], "dtype": "float32"},
        {"id": "w", "bytes": 401408, "external": True},
        {"id": "h", "shape": [1, 128], "dtype": "float32"},
        {"id": "r", "shape": [1, 128], "dtype": "float32", "may_overwrite": ["h"]},
        {"id": "y", "shape": [1], "dtype": "int64"},
    ],
    "tasks": [
        {"id": "fc", "reads": ["x", "w"], "writes": ["h"], "order_in_graph": 0},
        {"id": "act", "reads": ["h"], "writes": ["r"], "order_in_graph": 1},
        {"id": "top", "reads": ["r"], "writes": ["y"], "order_in_graph": 2},
    ],
}


def edited(where, **changes):
    document = copy.deepcopy(MLP)
    entries = {entry["id"]: entry for entry in document["registers"] + document["tasks"]}
    entries.get(where, document).update(changes)
    return document


def test_the_plan_file(tmp_path):
    plan = memplan.plan(memplan.load(MLP))
    plan.save(tmp_path / "plan.json")
    document = json.loads((tmp_path / "plan.json").read_text())
    assert document["memories"] == {"default": {"bytes": 4096, "alignment": 256}}
    assert document["ctrl_registers"] == [{"from": "top", "to": "fc", "lag": 1, "reason": "memory"}]
    assert document["summary"] == {
        "arena_bytes": 4096,
        "shared_bytes": 512,
        "lower_bound_bytes": 4096,
        "unshared_bytes": 4608,
        "external_bytes": 401408,
        "optimal": True,
        "cut_short": False,
        "ctrl_registers": 1,
        "extra_cost": 0,
        "status": "fits",
    }
    assert [register.get("mem_shared_id") for register in document["registers"]] == [-1, None, 0, 0, -1]
    assert document["registers"][3]["overwrites"] == "h"
    assert memplan.load_plan(tmp_path / "plan.json") == plan
    assert memplan.plan(memplan.load(tmp_path / "plan.json")) == plan


def test_every_key_survives_a_round_trip(tmp_path):
    stored = ROOT / "tests" / "stored" / "format_1"
    plan = memplan.load_plan(stored / "plan.json")
    assert memplan.verify(plan) == []
    assert plan.graph == memplan.load(stored / "graph.json", dims={"batch": 2})
    plan.save(tmp_path / "again.json")
    again, original = (json.loads(path.read_text()) for path in (tmp_path / "again.json", stored / "plan.json"))
    assert again["summary"].pop("extra_cost") == 0
    assert again == original
    given = json.loads((stored / "graph.json").read_text().replace('"batch"', "2"))
    for key in ("registers", "tasks"):
        for asked, kept in zip(given[key], again[key], strict=True):
            assert asked.items() <= kept.items()


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (edited("act", reads=["hh"]), ["task 'act'", "unknown register 'hh'", "'h'?"]),
        (edited("act", after=["fcc"]), ["task 'act'", "unknown task 'fcc'"]),
        (edited("top", writes=["y", "h"]), ["'h' has two writers", "'fc'", "'top'"]),
        (edited("top", writes=[]), ["'y' has no writer"]),
        (edited("top", writes=["y", "x"]), ["'top' writes 'x'"]),
        (edited("fc", after=["top"]), ["cycle", "'fc'", "'act'", "'top'"]),
        (edited("act", reads=["h", "r"]), ["cycle", "'act' -> 'act'"]),
        (edited("act", order_in_graph=2), ["'act'", "'top'", "both have order_in_graph 2"]),
        (edited("act", order_in_graph=None), ["'act' has no order_in_graph"]),
        (edited("w", bytes=-4), ["registers[1] ('w')", "bytes", "negative"]),
        (edited("w", bytes=True), ["bytes", "whole number"]),
        (edited("w", bytes=None), ["'w'", "no size"]),
        (edited("w", id="x"), ["registers[0] and registers[1]"]),
        (edited("h", bytes=100), ["'h'", "100", "512"]),
        (edited("h", shape=[2**40, 2**40]), ["'h'", "2^62"]),
        (edited("h", register_num=2**60), ["'h'", "2^62"]),
        (edited("h", shape=["n", 4]), ["'n'", "'h'", "--dim"]),
        (edited("h", dtype="flaot32"), ["dtype", "'float32'?"]),
        (edited("h", view_of="h"), ["views of each other"]),
        (edited("y", view_of="r", view_offset=512), ["view 'y'", "512 to 520"]),
        (edited("y", view_of="r", view_offset=4), ["view 'y'", "multiple of its alignment, 8"]),
        (edited("y", may_overwrite=["x"]), ["'y'", "does not read"]),
        (edited("h", pinned_offset=100), ["'h'", "multiple of its alignment"]),
        (edited(None, exclusive_chains=[[0, 5]]), ["exclusive_chains", "chain 5"]),
        (edited(None, registers=[], tasks=[]), ["no registers"]),
        (edited(None, execution="parallel"), ["execution", "'dataflow'"]),
        (edited(None, memplan=2, novelty=1), ["format 2", "later memplan"]),
        ([1], ["expected an object"]),
        ('{"registers": [{"id": "a", "id": "b"}]}', ["'id' appears twice"]),
        ('{"attrs": {"x": NaN}}', ["attrs", "JSON"]),
        (json.dumps(MLP, indent=1)[:300], ["line 27", "cut off"]),
        ("[" * 100_000, ["nested too deeply"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) and isinstance(value[0], str) else "",
)
def test_bad_input_names_the_file_the_place_and_the_cause(cli, tmp_path, document, words):
    path = tmp_path / "bad.json"
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    result = cli("plan", path, "--json", "-o", tmp_path / "out.json")
    assert (result.exit_code, result.stdout) == (2, "")
    for word in [str(path), *words]:
        assert word in result.stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "g").write_text((SAMPLES / "pipeline.json").read_text(), encoding=encoding)
    assert memplan.load(tmp_path / "g") == memplan.load(SAMPLES / "pipeline.json")


@pytest.mark.parametrize(("dtype", "size"), [("fp16", 6), ("half", 6), ("torch.float16", 6), ("int4", 2), ("BOOL", 3)])
def test_dtype_spellings(dtype, size):
    assert memplan.load(edited("x", shape=[3], dtype=dtype)).registers[0].bytes == size


def test_integer_ids_compare_as_text():
    graph = memplan.load({"registers": [{"id": 7, "bytes": 1}], "tasks": [{"id": 1, "writes": ["7"]}], "outputs": [7]})
    assert memplan.plan(graph).placements["7"].offset == 0


def test_without_ranks_the_first_ready_task_is_next():
    tasks = [{"id": "late", "reads": ["a"]}, {"id": "free"}, {"id": "maker", "writes": ["a"]}, {"id": "last"}]
    graph = memplan.load({"registers": [{"id": "a", "bytes": 1}], "tasks": tasks})
    assert [task.id for task in graph.tasks] == ["free", "maker", "late", "last"]
