import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest

import memplan
from gate_models import chain, renumbered, save
from memplan.analysis.compare import compare_plans
from memplan.analysis.compare.outline import outline_of
from memplan.formats.memplan_json.plans import write_plan
from memplan.gate.baseline import parse_baseline, write_baseline
from memplan.model.plans import Memory
from memplan.model.registry import EXECUTIONS
from memplan.model.source import Bindings
from places import FAULTS, SAMPLES
from random_graphs import random_graph


def planned(document, **options):
    return memplan.plan(memplan.load(document), effort=0, **options)


def compared(old, new):
    return compare_plans(planned(old), planned(new))


def listing(changes):
    return [(change.kind, change.register, change.delta) for change in changes]


def stored(plan):
    return parse_baseline(write_baseline(outline_of(plan), Bindings(), None)).plan


def test_changes_are_signed_and_the_largest_comes_first():
    found = compared(chain([8, 100, 200, 300, 8]), chain([8, 110, 200, 250, 8]))
    assert listing(found.changes) == [("resized", "layer3.out", -50), ("resized", "layer1.out", 10)]
    assert found.delta == -50


def test_growth_is_traced_back_to_the_layer_where_it_starts():
    (memory,) = compared(chain([8, 10, 40, 160, 8]), chain([8, 20, 80, 320, 8])).memories
    assert memory.layers == ("layer1",)
    assert listing(memory.new_at_peak) == [("resized", "layer3.out", 160), ("resized", "layer2.out", 40)]


def test_a_larger_change_away_from_the_peak_is_not_blamed():
    (memory,) = compared(chain([8, 10, 8, 900, 900, 8]), chain([8, 500, 8, 900, 901, 8])).memories
    assert memory.layers == ("layer4",)


@pytest.mark.parametrize("names", [None, ["layer0", "layer1", "new", "layer2", "layer3", "layer4"]])
def test_an_inserted_layer_is_the_only_change_whether_or_not_it_shifts_the_names(names):
    old, new = chain([8, 16, 32, 64, 8]), chain([8, 16, 500, 32, 64, 8], names)
    name = "new.out" if names else "layer2.out"
    assert listing(compared(old, new).changes) == [("added", name, 500)]
    assert listing(compared(new, old).changes) == [("removed", name, -500)]


def test_of_identical_layers_the_one_with_the_new_name_is_the_added_one():
    found = compared(chain([8] * 4, list("abcd")), chain([8] * 5, list("abxcd")))
    assert listing(found.changes) == [("added", "x.out", 8)]


def test_a_skip_connection_makes_a_register_live_longer():
    old, new = chain([8, 50, 100, 100, 8]), chain([8, 50, 100, 100, 8])
    new["tasks"][-1]["reads"].append("layer1.out")
    found = compared(old, new)
    assert listing(found.changes) == listing(found.memories[0].new_at_peak) == [("longer", "layer1.out", 0)]
    assert found.changes[0].detail == "now until layer4, was until layer2"
    assert listing(compared(new, old).changes) == [("shorter", "layer1.out", 0)]


def test_a_result_that_no_longer_runs_in_place_is_blamed():
    old, new = chain([8, 100, 100, 8]), chain([8, 100, 100, 8])
    old["registers"][2]["may_overwrite"] = ["layer1.out"]
    assert compared(old, new).memories[0].layers == ("layer2",)


def test_a_looser_packing_is_told_from_a_larger_model(cli, tmp_path):
    old = planned(chain([8, 16, 8]))
    replace(old, memories={"default": Memory(100, 1)}).save(tmp_path / "new.json")
    old.save(tmp_path / "old.json")
    assert "Only the packing changed" in cli("diff", tmp_path / "old.json", tmp_path / "new.json").stdout


@pytest.mark.parametrize("seed", range(60))
def test_neither_renumbering_nor_a_baseline_shows_a_change(seed):
    plan = planned(random_graph(seed, EXECUTIONS[seed % 3]), keep_inputs=seed % 5 == 0)
    other = memplan.load_plan(renumbered(json.loads(write_plan(plan)), seed))
    assert compare_plans(plan, other).same
    found = compare_plans(stored(plan), other)
    assert found.same
    assert all(memory.old_live_bytes == memory.new_live_bytes for memory in found.memories)


@pytest.mark.parametrize("name", ["lenet_train", "resnet18_infer"])
def test_a_real_plan_is_matched_with_no_name_to_go_by(name):
    plan = planned(SAMPLES / "oneflow" / f"{name}.plan.pb.gz")
    other = renumbered(json.loads(write_plan(plan)), 1)
    assert compare_plans(stored(plan), memplan.load_plan(other)).same
    plain = (r for r in other["registers"] if r.get("mem_shared_id", -1) >= 0 and "view_of" not in r)
    widened = max(plain, key=lambda register: register["bytes"])
    widened["bytes"] *= 2
    del widened["shape"]
    (change,) = compare_plans(plan, memplan.load_plan(other)).changes
    assert (change.kind, change.register) == ("resized", widened.get("name", widened["id"]))


def test_plans_models_and_baselines_mix_and_options_go_to_the_model(cli, tmp_path):
    graph = chain([8, 16, 8])
    graph["registers"][1] = {"id": "layer1.out", "shape": ["batch", 16], "dtype": "int8"}
    model = save(tmp_path / "model.json", graph)
    cli("plan", model, "--dim", "batch=1", "-o", tmp_path / "plan.json")
    cli("check", model, "--dim", "batch=1", "--baseline", tmp_path / "baseline.json", "--update")
    for old in (tmp_path / "plan.json", tmp_path / "baseline.json"):
        result = cli("diff", old, model, "--dim", "batch=3", "--json")
        assert (result.exit_code, json.loads(result.stdout)["delta_bytes"]) == (0, 32)
        assert cli("diff", model, old, "--dim", "batch=1").stdout.startswith("No change.")
        assert cli("diff", old, old, "--mode", "blocks").exit_code == 2


def test_small_rows_are_folded_unless_all_are_asked_for(cli, tmp_path):
    old, new = save(tmp_path / "a.json", chain([8] * 40)), save(tmp_path / "b.json", chain([9] * 40))
    assert "+25  25 more" in cli("diff", old, new).stdout
    assert "layer39.out" in cli("diff", old, new, "--all").stdout


def test_an_output_never_replaces_an_input(cli, tmp_path):
    model = save(tmp_path / "a.json", chain([8, 8]))
    assert cli("diff", model, model, "--csv", model).exit_code == 2
    assert json.loads(model.read_text()) == chain([8, 8])


def test_a_skip_connection_is_blamed_though_the_old_peak_held_its_register_too(cli):
    pair = [FAULTS / f"skip_{side}.json" for side in ("before", "after")]
    assert "Register 'a' is kept alive because layer 'l4' now reads it." in cli("diff", *pair).stdout
    (memory,) = json.loads(cli("diff", *pair, "--json").stdout)["memories"]
    assert (memory["layers"], memory["kept_alive"]) == (["l4"], [{"register": "a", "reader": "l4"}])
    assert [change["register"] for change in memory["new_at_peak"]] == ["a"]


@pytest.mark.parametrize("source", ["layer0.out", "layer1.out"])
@pytest.mark.parametrize("form", ["old reader", "new reader", "in place", "other chain"])
def test_a_skip_connection_is_blamed_on_its_reader(source, form):
    old, new = chain([100] * 6), chain([100] * 6)
    reader = new["tasks"][3]
    if form == "in place":
        for document in (old, new):
            for operand, result in pairwise(document["registers"]):
                result["may_overwrite"] = [operand["id"]]
    elif form == "new reader":
        new["registers"].append({"id": "sum", "bytes": 100})
        new["tasks"][4]["reads"] = ["sum"]
        new["tasks"].insert(4, reader := {"id": "add", "op": "add", "reads": ["layer4.out"], "writes": ["sum"]})
    elif form == "other chain":
        for document in (old, new):
            document["execution"] = "dataflow"
            document["tasks"][3]["chain_id"] = document["tasks"][4]["chain_id"] = 1
    reader["reads"].append(source)
    (memory,) = compare_plans(stored(planned(old)), planned(new)).memories
    assert memory.delta > 0
    assert (memory.layers[0], memory.kept_alive) == (reader["id"], ((source, reader["id"], True),))


def test_a_lifetime_that_keeps_its_ends_says_what_changed_and_no_bare_id_is_shown(cli, tmp_path):
    model = SAMPLES / "paddle/lenet_train.json.gz"
    memplan.plan(memplan.load(model), reorder=True, effort=0.05).save(tmp_path / "reordered.json")
    text = cli("diff", model, tmp_path / "reordered.json", "--all").stdout
    assert re.search(r"shorter lifetime .* \d+ fewer operators between matmul_grad\S* and momentum_", text)
    assert not re.search(r"now (until|from) (.*), was \1 \2$", text, re.MULTILINE)
    assert ("Tensors that changed" in text, re.findall(r"\bv\d+\b|default", text)) == (True, [])
