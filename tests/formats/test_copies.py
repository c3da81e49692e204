"""Which concatenations, splits and slices the loaders mark as copies of runs of bytes."""

import json
import random
import zipfile

import onnx
import pytest

import memplan
from memplan.runtimes.onnx_reference.evaluation import compare_runs, model_of
from onnx_models import model
from paddle_programs import Pir, tensor, vector
from places import SAMPLES


def claims(path, **bindings):
    return {r.id: [tuple(claim) for claim in r.copy_of] for r in memplan.load(path, **bindings).registers if r.copy_of}


def saved_onnx(folder, text, opset=18):
    onnx.save(model(text, opset), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("shape", "node", "wanted"),
    [
        ("1, 4, 2", "y = Concat<axis = 1>(x, x)", {"y": [("x", 0), ("x", 32)]}),
        ("2, 4, 2", "y = Concat<axis = 1>(x, x)", {}),
        ("1, 4, 2", "y, z = Split<axis = -2, num_outputs = 2>(x)", {"y": [("x", 0)], "z": [("x", -16)]}),
        ("1, 4, 2", "y, z = Split<axis = 2, num_outputs = 2>(x)", {}),
        ("1, 4, 2", "y = Slice(x, back, far, one)", {"y": [("x", -8)]}),
        ("4, 4", "y = Slice(x, one, far)", {"y": [("x", -16)]}),
        ("4, 4", "y = Slice(x, one, far, one)", {}),
        ("8", 'y = Slice(x, one, far, "", two)', {}),
        ("8", 'y = Slice(x, far, one, "", minus)', {}),
        ("8", "y = Slice(x, n, far)", {}),
        ("8", "some = NonZero(x) y = Concat<axis = 0>(some, some)", {}),
    ],
)
def test_onnx_marks_only_single_runs_of_known_size(tmp_path, shape, node, wanted):
    numbers = {"one": 1, "two": 2, "minus": -1, "back": -3, "far": 99}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in numbers.items())
    assert claims(saved_onnx(tmp_path, f"g (float[{shape}] x, int64[1] n) => (y) <{constants}> {{ {node} }}")) == wanted


def test_onnx_reads_an_old_slice_and_leaves_a_given_size_alone(tmp_path):
    path = saved_onnx(tmp_path, "g (float[8] x) => (float[?] y) { y = Slice<starts = [2], ends = [5]>(x) }", opset=9)
    assert claims(path) == {"y": [("x", -8)]}
    assert claims(path, sizes={"y": 12}) == claims(path, sizes={"x": 32}) == {}


def random_onnx(rng):
    rows, constants, nodes = {"x": 8}, [], []
    for index in range(10):
        name, (one, other) = f"t{index}", rng.choices(list(rows)[-4:], k=2)
        begin, end = sorted(rng.sample(range(rows[one] + 1), 2))
        constants.append(f"int64[1] b{index} = {{{begin - rng.choice([0, rows[one]])}}}, int64[1] e{index} = {{{end}}}")
        choices = [
            (f"Slice({one}, b{index}, e{index}, axis)", end - begin),
            (f"Concat<axis = 1>({one}, {other})", rows[one] + rows[other]),
            (f"{rng.choice(['Sin', 'Softmax'])}({one})", rows[one]),
        ]
        node, rows[name] = rng.choice(choices)
        nodes.append(f"{name} = {node}")
    head = f"g (float[1, 8, 4] x) => (t9, t{rng.randrange(9)}) <int64[1] axis = {{1}}, {', '.join(constants)}>"
    return f"{head} {{ {' '.join(nodes)} }}"


def test_onnx_models_give_the_same_values_in_the_arena(tmp_path):
    with_parts = 0
    for seed in range(40):
        plan = memplan.plan(memplan.load(saved_onnx(tmp_path, random_onnx(random.Random(seed)))), align=4, effort=0.01)
        assert not compare_runs(model_of(plan.graph), memplan.Arena(plan, device="cpu")).differences, seed
        with_parts += bool(plan.assumptions)
    assert with_parts > 20


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cat", {"strides": [{"as_int": 1}, {"as_int": 4}]}),
        ("add", {"strides": [{"as_int": 1}, {"as_int": 2}]}),
        ("add", {"dtype": 4}),  # int32, which cat promotes to a float of the same width
    ],
)
def test_torch_marks_cat_unless_it_rearranges_or_converts(tmp_path, name, change):
    path, dims = SAMPLES / "torch" / "branches_and_loop.pt2", {"batch": 2}
    with zipfile.ZipFile(path) as archive:
        program = json.loads(archive.read(f"{path.stem}/models/model.json"))
    assert claims(path, dims=dims) == {"cat": [("add", 0), ("getitem_3", 64)]}
    assert claims(path, dims=dims, sizes={"add": 64}) == {}
    program["graph_module"]["graph"]["tensor_values"][name] |= change
    with zipfile.ZipFile(tmp_path / "edited.pt2", "w") as archive:
        archive.writestr("any/models/model.json", json.dumps(program))
    assert claims(tmp_path / "edited.pt2", dims=dims) == {}


def test_paddle_marks_concat_and_split():
    found = claims(SAMPLES / "paddle" / "split_concat_views_infer.json")
    assert (found["v9.2"], found["v17"]) == ([("v7", -256)], [("v13", 0), ("v14", 128)])


def test_paddle_marks_a_slice_only_where_its_place_and_size_are_known(tmp_path):
    p, index = Pir(), tensor(1, dtype="i64")
    x, given = p.data("x", tensor(6, 4)), p.data("n", index)
    start, end, zero = (p.op("full_int_array", [], index, value=[value]) for value in (-4, 5, 0))
    known = p.op("slice", [x, start, end], tensor(3, 4), axes=[0])
    columns = p.op("slice", [x, end, end], tensor(6, 0), axes=[1])
    bounded = p.op("slice", [x, zero, given], tensor(-1, 4), axes=[0])
    joined = p.op("concat", [p.op("0.combine", [bounded, x], vector(tensor(-1, 4), tensor(6, 4))), zero], tensor(-1, 4))
    assert claims(p.save(tmp_path, known, columns, joined)) == {f"v{known}": [("x", -32)]}
