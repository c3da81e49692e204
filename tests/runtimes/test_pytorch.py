"""The torch target on a saved step, with no torch. tests/frameworks holds it against the real one."""

import json

import pytest

import memplan
from places import SAMPLES

STEP = SAMPLES / "torch" / "training_step.json"
WEIGHTS = 4 * (65 * 256 + 257 * 256 + 257 * 10)


def total(**options):
    return memplan.plan(
        memplan.load(STEP, dims=options.pop("dims", None)), target="torch", **options
    ).runtime.total_bytes


def test_the_peak_has_the_weights_the_state_and_the_batch(cli):
    entry = json.loads(cli("plan", STEP, "--target", "torch", "--json").stdout)
    parts = entry["peak_by_category"]
    assert (parts["weight"], parts["optimizer_state"], parts["batch"]) == (WEIGHTS, 2 * WEIGHTS + 6 * 4, 512 * 264)
    assert sum(parts.values()) == entry["runtime"]["total_bytes"]


def test_no_pass_changes_what_eager_needs():
    assert total(reorder=True, recompute=True, fuse=True, effort=0.1) == total(inplace=False) == total()


def test_the_capacity_bounds_the_total(cli):
    statuses = [cli("plan", STEP, "--target", "torch", "--capacity", total() - less).exit_code for less in (0, 1)]
    assert statuses == [0, 1]


def test_the_largest_batch_is_the_last_that_fits():
    found = memplan.fit(STEP, capacity="8MiB", largest="batch", target="torch").largest.value
    assert total(dims={"batch": found}) <= 8 << 20 < total(dims={"batch": found + 1})


def test_a_saved_plan_can_be_planned_again_for_another_batch(tmp_path):
    memplan.plan(memplan.load(STEP), target="torch").save(path := tmp_path / "plan.json")
    assert memplan.load_plan(path).runtime.total_bytes == total()
    assert memplan.plan(memplan.load(path, dims={"batch": 7}), target="torch").runtime.total_bytes == total(
        dims={"batch": 7}
    )


def test_a_saved_graph_is_the_same_graph(tmp_path):
    (graph := memplan.load(STEP, dims={"batch": 3})).save(path := tmp_path / "step.json.gz")
    assert memplan.load(path) == graph
    with pytest.raises(memplan.OutputError, match="must end in"):
        graph.save(tmp_path / "step.pt2")


def test_whole_numbers_may_have_a_point():
    document = json.loads(STEP.read_text(), parse_int=float)
    assert memplan.load(document, dims={"batch": 3}) == memplan.load(STEP, dims={"batch": 3})


def test_growth_that_does_not_fit_its_register_is_refused():
    document = json.loads(STEP.read_text())
    next(r for r in document["registers"] if r["id"] == "batch[0]")["attrs"]["growth"] = [1]
    with pytest.raises(memplan.InputError, match=r"'batch\[0\]': its 'growth' attribute"):
        memplan.load(document, dims={"batch": 2})


def test_another_frameworks_model_is_refused():
    with pytest.raises(memplan.InputError, match=r"takes only a \.pt2 file or a captured step"):
        memplan.plan(memplan.load(SAMPLES / "tflite" / "small_cnn.tflite"), target="torch")


def test_a_miss_gives_the_backend_what_is_left_beside_the_weights(cli):
    resident = memplan.plan(memplan.load(STEP), target="torch").runtime.resident_bytes
    shown = cli("fit", STEP, "--target", "torch", "--capacity", "3M").stdout
    assert f'options={{"capacity": {3 * 2**20 - resident}}}' in shown and "--recompute" not in shown


def test_a_captured_step_without_the_target_names_it(cli):
    assert "add `--target torch`" in cli("plan", STEP).stdout


def test_a_dimension_that_a_step_lacks_names_the_one_that_it_has(cli):
    assert "there is no dimension 'seq', only 'batch'" in cli("plan", STEP, "--dim", "seq=3").stderr


@pytest.mark.parametrize(("capacity", "what"), [(WEIGHTS - 1, "weights"), (WEIGHTS, "weights, state and inputs")])
def test_nothing_is_advised_if_the_step_cannot_even_start(cli, capacity, what):
    text = cli("fit", STEP, "--target", "torch", "--capacity", capacity).stdout
    assert f"The {what} alone exceed the capacity" in text
    assert "torch.compile" not in text
