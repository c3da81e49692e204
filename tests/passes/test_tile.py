import json
import math
import random
import shlex
import struct

import pytest

import memplan
from memplan.formats.tflite.editing import ModelEditor
from memplan.formats.tflite.equivalence import tiling_faults
from memplan.formats.tflite.model import parse_model
from memplan.formats.tflite.tiles import tile_of
from memplan.passes.tile import rewriting, selection
from memplan.solve.budget import Clock
from memplan.util.errors import InternalError
from places import CORPUS, SAMPLES
from tflite_kernels import VALID
from tflite_models import serialised
from tiling_models import ImageNet, bottleneck_net, expansion_net, random_chain, randomly_tiled

TARGETS = ["host", "reference", "cortex-m0", "cortex-m4", "cortex-m55", "esp32", "esp32-s3"]
GAINING = [
    "microcontroller/mobilenet_v2_ptq",
    "microcontroller/mcunet_vww",
    "microcontroller/resnet_large_int8",
    "tflite/vww_mobilenet_96",
    "tflite/person_detect",
    "tflite/resnet8_int8",
]


def saved(tmp_path, model):
    (path := tmp_path / "my model.tflite").write_bytes(model if isinstance(model, bytes) else serialised(model))
    return path


@pytest.fixture
def wide(tmp_path):
    return saved(tmp_path, bottleneck_net(random.Random(0)))


def tiled(path, target="cortex-m4", **options):
    return memplan.plan(memplan.load(path), target=target, tile=True, **{"effort": 0.1} | options)


def public(name):
    if not (path := CORPUS / f"{name}.tflite").exists():
        pytest.skip("the corpus is not beside the checkout")
    return path


def axes_cut(plan):
    return [run["by"] for run in plan.passes[0]["runs"]]


def operators_of(data):
    return [operation.op for operation in parse_model(data).operations]


@pytest.mark.parametrize("seed", range(60))
def test_any_cuts_compute_each_row_once_and_pass_the_check(tmp_path, seed):
    rng = random.Random(seed)
    original = random_chain(rng, ["int8", "float32"][seed % 2])
    data, _ = randomly_tiled(rng, memplan.load(saved(tmp_path, original)))
    assert list(tiling_faults(original, data)) == []
    tiles = [tile for tensor in parse_model(data).tensors.values() if (tile := tile_of(tensor.name)) and not tile.role]
    computed = [(tile.key, at) for tile in tiles for at in tile.span]
    assert len(computed) == len(set(computed))


def shifted_constants(shape, change):
    add_integers = ModelEditor.add_integers

    def wrong(editor, values, own):
        return add_integers(editor, change(values) if own == shape else values, own)

    return ModelEditor, "add_integers", wrong


def other_channels(editor, constant, axis, channels, add=ModelEditor.add_channels_of):
    return add(editor, constant, axis, range(len(channels)))


def swapped_operands(editor, op, element_type, operands, *rest, add=ModelEditor.add_copy):
    add(editor, op, element_type, operands[::-1] if op == "CONCATENATION" else operands, *rest)


MISTAKES = {
    "a slice starts at the top": shifted_constants((4,), lambda v: (0, 0, 0, 0) if v[0] == 0 else v),
    "the padding is on the wrong side": shifted_constants((4, 2), lambda v: (*v[:2], v[3], v[2], *v[4:])),
    "every group has the first weights": (ModelEditor, "add_channels_of", other_channels),
    "tiles are joined backwards": (ModelEditor, "add_copy", swapped_operands),
    "a maximum is padded with zero": (rewriting.Layer, "pads_with_lowest", False),
    "SAME padding is trusted in every strip": (rewriting.Layer, "pads_itself", lambda *_: True),
    "an operator is left out": (ModelEditor, "keep", lambda *_: None),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_check_finds_a_mistake(tmp_path, monkeypatch, mistake):
    found = 0
    for seed in range(25):
        graph = memplan.load(saved(tmp_path, original := random_chain(random.Random(seed), "int8")))
        right, _ = randomly_tiled(random.Random(seed), graph)
        with monkeypatch.context() as patch:
            patch.setattr(*MISTAKES[mistake])
            wrong, _ = randomly_tiled(random.Random(seed), graph)
        assert bool(list(tiling_faults(original, wrong))) == (wrong != right)
        found += wrong != right
    assert found


def test_a_wrong_tiling_is_never_returned(wide, monkeypatch):
    monkeypatch.setattr(*MISTAKES["tiles are joined backwards"])
    with pytest.raises(InternalError, match="in the tiled model"):
        tiled(wide)


@pytest.mark.parametrize("target", TARGETS)
def test_the_written_file_needs_what_was_planned(wide, tmp_path, target):
    plan = tiled(wide, target, overlap=True)
    plan.save(out := tmp_path / "out.tflite")
    written = memplan.explain(out, target=target, effort=0)
    assert written.safe
    assert written.plan.runtime.total_bytes == plan.runtime.total_bytes < 0.6 * plan.runtime.original_total_bytes
    assert (
        plan.runtime.original_total_bytes
        == memplan.plan(memplan.load(wide), target=target).runtime.original_total_bytes
    )


@pytest.mark.parametrize("overlap", [False, True])
def test_planning_a_tiled_file_again_costs_nothing(wide, tmp_path, overlap):
    first = tiled(wide, overlap=overlap)
    first.save(out := tmp_path / "out.tflite")
    again = memplan.plan(memplan.load(out), target="cortex-m4", overlap=overlap, effort=0)
    again.save(same := tmp_path / "same.tflite")
    assert (again.runtime.placed_by, again.runtime.total_bytes) == ("the file", first.runtime.total_bytes)
    assert same.read_bytes() == out.read_bytes()
    assert tiled(out, overlap=overlap).runtime.total_bytes <= first.runtime.total_bytes
    without = memplan.plan(memplan.load(out), target="cortex-m4", effort=0)
    assert (without.runtime.placed_by == "the file") != overlap


def test_the_price_is_that_of_the_written_file(wide, tmp_path):
    plan = tiled(wide)
    plan.save(out := tmp_path / "out.tflite")
    [record], before, after = plan.passes, operators_of(wide.read_bytes()), operators_of(out.read_bytes())
    assert record["added_operators"] == len(after) - len(before)
    assert record["new_operators"] == sorted({*after} - {*before})
    assert record["added_file_bytes"] == out.stat().st_size - wide.stat().st_size
    assert out.read_bytes().endswith(wide.read_bytes())
    assert "resolver.AddSlice();" in plan.runtime.settings


def test_a_capacity_takes_no_more_operators_than_it_needs(wide):
    smallest, added = tiled(wide), []
    least, most = smallest.runtime.total_bytes, smallest.runtime.original_total_bytes
    for capacity in (most, (most + least) // 2, (most + 7 * least) // 8, least):
        plan = tiled(wide, capacity=capacity)
        assert plan.status == "fits"
        added.append(plan.passes[0].get("added_operators", 0))
    assert added[0] == 0 < added[1] < added[2] <= added[3] <= smallest.passes[0]["added_operators"]
    missed = tiled(wide, capacity=least // 2)
    assert (missed.status, missed.runtime.total_bytes) == ("unknown", least)


def test_fit_offers_tiling_and_takes_it_when_allowed(wide):
    offered = memplan.fit(wide, target="cortex-m4", capacity="64KiB", effort=0.1)
    [step] = [step for step in offered.ladder if step.step == "tile"]
    assert (offered.status == "fits", step.allowed, step.fits) == (False, False, True)
    taken = memplan.fit(wide, target="cortex-m4", capacity="64KiB", effort=0.1, tile=True)
    assert (taken.status, taken.ladder[-1].step, taken.runtime.total_bytes) == ("fits", "tile", step.arena_bytes)


def test_a_miss_shows_what_overlap_would_give_with_a_new_tiling(wide):
    [step] = [
        step
        for step in memplan.fit(wide, target="cortex-m4", capacity=1, effort=0.1, tile=True).ladder
        if not step.allowed
    ]
    assert (step.step, step.arena_bytes) == ("overlap", tiled(wide, overlap=True, reorder=True).runtime.total_bytes)


def test_a_kernel_that_copies_its_weights_gets_fewer_at_a_time(tmp_path):
    net = ImageNet(random.Random(0), "int8")
    path = saved(tmp_path, net.returning(net.window("CONV_2D", net.input((1, 1, 1, 256), "int8"), channels=200)))
    runtime = tiled(path, "esp32-s3").runtime
    assert runtime.total_bytes < runtime.original_total_bytes / 3
    assert not tiled(path, "cortex-m4").passes[0]["changed"]


def test_each_command_of_the_curve_gives_its_point(cli, wide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    curve = json.loads(
        cli("explain", wide.name, "--target", "cortex-m4", "--tile", "--effort", "0.1", "--json").stdout
    )["tiling"]
    sizes, counts = ([point[key] for point in curve] for key in ("total_bytes", "added_operators"))
    assert len(curve) > 2
    assert (sizes, counts) == (sorted(set(sizes), reverse=True), sorted(counts))
    for point in curve:
        result = json.loads(cli(*shlex.split(point["command"])[1:], "--json").stdout)
        written = operators_of((tmp_path / "planned.tflite").read_bytes())
        assert result["runtime"]["total_bytes"] == point["total_bytes"]
        assert len(written) - len(operators_of(wide.read_bytes())) == point["added_operators"]


def test_the_report_draws_the_curve(wide):
    report = memplan.report(wide, target="cortex-m4", tile=True, effort=0.05)
    assert report.text.count('<rect class="point"') == len(report.tiling) > 2
    assert all(f"{point.total_bytes:,} B" in report.text for point in report.tiling)


@pytest.mark.parametrize(("side", "is_folded"), [(17, True), (16, False)])
def test_a_pad_is_folded_only_where_that_is_exact(tmp_path, side, is_folded):
    net = ImageNet(random.Random(0), "int8")
    padded = net.pad(net.input((1, side, side, 16), "int8"), 1, 1, 1, 1)
    path = saved(tmp_path, net.returning(net.window("DEPTHWISE_CONV_2D", padded, (3, 3), (2, 2), VALID)))
    tiled(path, capacity=8000).save(out := tmp_path / "out.tflite")
    assert (operators_of(out.read_bytes()) == ["DEPTHWISE_CONV_2D"]) == is_folded


def test_channels_are_cut_where_that_is_cheaper(tmp_path):
    assert axes_cut(tiled(saved(tmp_path, expansion_net()))) == ["channels"]


def test_a_bias_that_is_no_vector_is_not_cut(tmp_path):
    net = expansion_net()
    net.tensors[2][0][:0] = [1, 1, 1]
    assert axes_cut(tiled(saved(tmp_path, net))) == ["rows"]


@pytest.mark.parametrize("position", [0, 1])
def test_a_layer_with_a_surplus_operand_stays_whole(tmp_path, position):
    net = expansion_net()
    op, operands, *rest = net.operators[position]
    net.operators[position] = (op, (*operands, operands[2]), *rest)
    tiled(saved(tmp_path, net)).save(out := tmp_path / "out.tflite")
    assert operators_of(out.read_bytes()).count(op) == 1


def test_a_layer_whose_result_has_the_wrong_shape_stays_whole(tmp_path):
    net = bottleneck_net(random.Random(0))
    net.tensors[6][0][3] = 47  # the first wide layer has weights for 48 channels
    tiled(saved(tmp_path, net)).save(out := tmp_path / "out.tflite")
    assert parse_model(out.read_bytes()).tensors[0, 6].shape == (1, 32, 32, 47)


def test_a_scale_that_is_no_number_equals_itself(tmp_path):
    net = expansion_net()
    *head, _, variable = net.tensors[3]
    net.tensors[3] = (*head, (math.nan, 0), variable)
    assert axes_cut(tiled(saved(tmp_path, net))) == ["channels"]


def test_too_few_scales_are_given_as_the_reason(tmp_path):
    data = bytearray(serialised(expansion_net()))
    weights = parse_model(bytes(data)).root.children(2)[0].children(0)[1]
    struct.pack_into("<I", data, weights.child(4).vector(2, 4).start - 4, 2)
    assert "the quantisation of t1 leaves out" in tiled(saved(tmp_path, bytes(data))).passes[0]["price"]


def test_a_slice_never_drops_images_of_a_resized_batch(wide, tmp_path):
    tiled(wide).save(out := tmp_path / "out.tflite")
    model = parse_model(out.read_bytes())
    assert {model.tensors[op.reads[2]].values[0] for op in model.operations if op.op == "SLICE"} == {-1}


def test_a_model_of_one_row_is_told_so(tmp_path):
    net = ImageNet(random.Random(0), "int8")
    x = net.window("CONV_2D", net.input((1, 1, 200, 1), "int8"), (1, 9), channels=16)
    plan = tiled(saved(tmp_path, net.returning(net.window("CONV_2D", x, (1, 5), channels=2))))
    assert "no layer that can be computed a few rows at a time" in plan.passes[0]["price"]


def test_the_search_for_runs_heeds_the_clock(wide, monkeypatch):
    seen, strip_choices = [], selection.strip_choices

    def watched(*arguments):
        for choice in strip_choices(*arguments):
            seen.append(choice)
            yield choice

    def must_stop(clock):
        clock.cut_short |= bool(seen)
        return clock.cut_short

    monkeypatch.setattr(selection, "strip_choices", watched)
    monkeypatch.setattr(Clock, "must_stop", must_stop)
    assert tiled(wide, time_limit=1000).passes[0]["price"] == "no gain: the search was cut short"
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        (SAMPLES / "tflite" / "branch_and_loop.tflite", "no layer that can be computed a few rows at a time"),
        (SAMPLES / "two_towers.json", "only a TFLite model can be tiled"),
        (CORPUS / "tflite" / "kws_ds_cnn.tflite", "saves more than its operators cost"),
        (CORPUS / "tflite" / "person_detect_vela.tflite", "Arm Vela"),
        (CORPUS / "microcontroller" / "mobilenet_v1_025_128_uint8.tflite", "cannot run this model"),
    ],
)
def test_a_model_that_gains_nothing_is_returned_as_it_was(tmp_path, path, reason):
    if not path.exists():
        pytest.skip("the corpus is not beside the checkout")
    target = "cortex-m4" if path.suffix == ".tflite" else None
    plan = tiled(path, target)
    assert reason in plan.passes[0]["price"]
    plan.save(one := tmp_path / f"one{path.suffix}")
    memplan.plan(memplan.load(path), target=target, effort=0.1).save(other := tmp_path / f"other{path.suffix}")
    assert path.suffix == ".json" or one.read_bytes() == other.read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"target": None},
        {"keep_inputs": True},
        {"inplace": False},
        {"mode": "blocks"},
        {"align": 64},
        {"execution": "dataflow"},
    ],
    ids=str,
)
def test_other_options_still_hold(wide, tmp_path, options):
    plan, whole = tiled(wide, **options), memplan.plan(memplan.load(wide), **{"target": "cortex-m4"} | options)
    plan.save(out := tmp_path / "out.tflite")
    assert plan.runtime.total_bytes < whole.runtime.total_bytes
    assert (plan.graph.alignment, plan.graph.execution) == (whole.graph.alignment, whole.graph.execution)
    assert memplan.verify(out) == []


def test_a_c_array_is_tiled_in_its_own_text(wide, tmp_path):
    memplan.plan(memplan.load(wide)).save(source := tmp_path / "model_data.cc")
    plan = tiled(source)
    with pytest.warns(UserWarning, match="The array now has"):
        plan.save(out := tmp_path / "tiled.cc")
    assert "model_data_len" in out.read_text()
    assert memplan.explain(out, target="cortex-m4", effort=0).plan.runtime.total_bytes == plan.runtime.total_bytes


def test_the_public_models_shrink_to_little_over_half():
    plans = [tiled(public(name), overlap=True, reorder=True, effort=1) for name in GAINING]
    assert math.prod(p.runtime.total_bytes / p.runtime.original_total_bytes for p in plans) ** (1 / len(plans)) <= 0.55


def test_mobilenet_v2_fits_half_a_mebibyte(cli):
    flags = ("--target", "cortex-m4", "--capacity", "512KiB", "--tile", "--overlap")
    assert cli("fit", public(GAINING[0]), *flags).exit_code == 0
