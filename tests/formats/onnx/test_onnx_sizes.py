"""ONNX: sizes are right, or we refuse."""

import csv
import json
import re

import onnx
import pytest

import memplan
from onnx_models import SAMPLE, SHAPES_OF_A_SELECTION, model, tiny_attention
from onnx_truth import LIGHT_MODELS, case_model, light_model, mismatch, node_cases, peak_live_bytes, read
from places import CORPUS, needs_corpus


def shapes(graph):
    return {register.id: register.shape for register in graph.registers}


def sizes(graph):
    return {register.id: register.bytes for register in graph.registers}


def refusal(made, **bindings):
    with pytest.raises(memplan.InputError) as caught:
        read(made, **bindings)
    return str(caught.value)


@pytest.mark.parametrize(("shapes_as_weights", "share"), [(False, 0.8), (True, 0.9)])
def test_each_node_case_is_right_or_refused(shapes_as_weights, share):
    sized, wrong = 0, {}
    for case in node_cases():
        made, _ = case_model(case, shapes_as_weights=shapes_as_weights)
        try:
            registers = {register.id: register for register in read(made).registers}
        except memplan.InputError:
            continue
        sized += 1
        for output, value in zip(made.graph.output, case.data_sets[0][1], strict=True):
            if found := mismatch(registers[output.name], value):
                wrong[case.name] = found
    assert wrong == {}
    assert sized > share * len(node_cases())


@needs_corpus
@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_a_light_model_is_below_its_listed_peak_only_by_its_views(name):
    with (CORPUS / "onnx" / "index.csv").open() as stream:
        row = next(row for row in csv.DictReader(stream) if row["name"] == name)
    graph = memplan.load(light_model(name))
    assert sum(not register.external for register in graph.registers) == int(row["activation_tensors"])
    assert peak_live_bytes(graph, views=False) == int(row["peak_live_bytes"])
    shared = memplan.plan(graph, inplace=False, align=1).summary.shared_bytes
    assert shared == peak_live_bytes(graph) <= int(row["peak_live_bytes"])


def test_generated_weights_stay_out_of_the_arena():
    summary = memplan.plan(memplan.load(light_model("resnet50")), inplace=False).summary
    assert summary.arena_bytes == 9_633_792
    assert summary.external_bytes > 100_000_000


def test_the_sample_is_sized_through_its_shape_arithmetic(cli):
    assert onnx.load(SAMPLE) == tiny_attention()
    assert shapes(memplan.load(SAMPLE, dims={"batch": 3, "tokens": 5}))["scores"] == (3, 2, 5, 5)
    by_dims = cli("plan", SAMPLE, "--dim", "batch=1", "--dim", "tokens=32", "--json")
    assert json.loads(by_dims.stdout)["arena_bytes"] == 20_480
    assert cli("plan", SAMPLE, "--shape", "x=1x32x16", "--json").stdout == by_dims.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], ["--dim batch=N --dim tokens=N"]),
        (["--dim", "bach=1"], ["did you mean 'batch'"]),
        (["--shape", "z=1x4"], ["no input 'z'"]),
        (["--shape", "x=1x16"], ["has 3 dimensions, not 2"]),
        (["--shape", "x=1x4x16", "--dim", "batch=2"], ["--shape makes 'batch' 1"]),
        (["--shape", "x=1x4x15"], ["x=1x4x15", "'/attention/project/MatMul'", "[1, 4, 15], [16, 16]"]),
        (["--shape", "x=1x4x16", "--size", "nothing=4"], ["no tensor 'nothing'"]),
        (["--shape", "x=1x4x16", "--size", "scores=4"], ["'scores' takes 128 bytes"]),
        (["--shape", f"x={2**40}x{2**40}x16"], ["2^62"]),
    ],
)
def test_a_bad_binding_is_named(cli, options, words):
    result = cli("plan", SAMPLE, *options)
    assert result.exit_code == 2
    assert all(word in result.stderr for word in [SAMPLE.name, *words]), result.stderr


def test_two_unnamed_dimensions_are_not_taken_as_equal():
    made = model("g (float[?, 4] a, float[?, 4] b) => (float[?, 4] c, float[?, 4] d) { c = Relu(a) d = Relu(b) }")
    message = refusal(made, shapes={"a": (2, 4)})
    assert "input 'b'" in message
    assert "--shape" in message
    assert sizes(read(made, shapes={"a": (2, 4), "b": (9, 4)})) == {"a": 32, "b": 144, "c": 32, "d": 144}
    for entry in made.graph.input:
        entry.type.tensor_type.shape.dim[0].dim_param = "?"
    assert "input 'b'" in refusal(made, shapes={"a": (2, 4)})


def test_a_shape_binds_its_names_for_the_other_inputs():
    made = model("g (float[n] a, float[n] b) => (float[n] c) { c = Add(a, b) }")
    assert shapes(read(made, shapes={"a": (7,)}))["b"] == (7,)


def test_stale_declarations_give_way_to_inference():
    made = model("g (float[1, 4] x) => (float[1, 4] y) <float[1, 4] h> { h = Relu(x) y = Neg(h) }")
    assert set(shapes(read(made, shapes={"x": (8, 4)})).values()) == {(8, 4)}


def test_a_reshape_that_fixes_the_batch_is_refused():
    made = model("g (float[n, 2, 2] x) => (float[n, 4] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }")
    assert "[8, 2, 2] cannot become [1, 4]" in refusal(made, dims={"n": 8})


def test_a_slope_that_would_enlarge_the_result_is_refused():
    assert "would enlarge" in refusal(model("g (float[1, 3] x, float[4, 3] s) => (float[1, 3] y) { y = PRelu(x, s) }"))


def test_the_declared_result_of_an_unknown_operator_holds_only_while_it_is_current():
    fixed = model("g (float[1, 4] x) => (float[1, 6] y) { y = mine.Widen(x) }")
    graph = read(fixed)
    assert shapes(graph)["y"] == (1, 6)
    assert (graph.tasks[0].kind, graph.tasks[0].effects) == ("opaque", True)
    assert "'y'" in refusal(fixed, shapes={"x": (8, 4)})
    assert "--size" in refusal(model("g (float[n, 4] x) => (float[1, 6] y) { y = mine.Widen(x) }"), dims={"n": 8})
    named = model("g (float[n, 4] x) => (float[n, 6] y) { y = mine.Widen(x) }")
    assert shapes(read(named, dims={"n": 8}))["y"] == (8, 6)


SELECTION = """g (float[n, 5] x) => (float[count] y) {
    where = NonZero(x) rows = Transpose(where) picked = GatherND(x, rows) y = Relu(picked)
}"""


def test_a_result_that_depends_on_data_gets_its_bound_and_a_note():
    graph = read(model(SELECTION), dims={"n": 2})
    assert sizes(graph) == {"x": 40, "where": 160, "rows": 160, "picked": 40, "y": 40}
    assert [note.partition(" is known")[0] for note in graph.notes if "largest size" in note] == ["The size of 'where'"]


def test_a_size_for_a_result_that_depends_on_data_bounds_what_follows():
    graph = read(model(SELECTION), dims={"n": 2}, sizes={"where": 48})
    assert sizes(graph) == {"x": 40, "where": 48, "rows": 48, "picked": 12, "y": 12}
    assert graph.notes == ()


def test_a_dimension_that_depends_on_data_is_bounded_more_tightly_only_by_the_user():
    text = "g (float[n] x) => (int64[1, %s] y) { y = NonZero(x) }"
    assert sizes(read(model(text % "3"), dims={"n": 9}))["y"] == 72
    assert sizes(read(model(text % "found"), dims={"n": 9, "found": 4}))["y"] == 32
    assert sizes(read(model(text % "found"), dims={"n": 9, "found": 40}))["y"] == 72
    squared = model("g (float[n] x) => (int64[1, n] y) { h = Concat<axis = 0>(x, x) y = NonZero(h) }")
    assert sizes(read(squared, dims={"n": 9}))["y"] == 144


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Compress(x, keep)", 6 * 4),
        ("y = Compress<axis = 2>(x, keep)", 2 * 3 * 6 * 4),
        ("values, first, inverse, y = Unique(x)", 60 * 8),
        ("y = NonMaxSuppression(boxes, x, four)", 2 * 3 * 4 * 3 * 8),
        ("y = NonMaxSuppression(boxes, x, k)", 2 * 3 * 10 * 3 * 8),
        ("y, indices = TopK(x, k)", 60 * 4),
        ("y = Slice(x, k, four)", 60 * 4),
        ("found = NonZero(x) y = Slice(found, zero, four, one)", 3 * 4 * 8),
    ],
)
def test_evident_bounds(nodes, expected):
    head = "g (float[2, 3, 10] x, bool[6] keep, float[2, 10, 4] boxes, int64[1] k) => ()"
    weights = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}>"
    assert sizes(read(model(f"{head} {weights} {{ {nodes} }}")))["y"] == expected


def test_a_bound_passes_through_shape_arithmetic():
    graph = read(model(SHAPES_OF_A_SELECTION))
    assert [sizes(graph)[name] for name in ("steps", "blank", "pairs", "wide", "y")] == [192, 144, 192, 144, 144]
    assert (shapes(graph)["axes"], shapes(graph)["blank"]) == ((2,), None)


def test_folded_integers_divide_as_runtimes_do():
    made = model("""g (float[7] x) => (float[?] y) <int64[1] two = {-2}> {
        n = Shape(x) half = Div(n, two) extent = Neg(half) y = ConstantOfShape(extent) }""")
    assert shapes(read(made))["y"] == (3,)


def test_a_size_that_shrinks_as_the_count_grows_is_not_computed_from_the_bound():
    text = """g (float[9] x) => (float[?, ?] y) <int64[2] whole = {2, 9}> {
        where = NonZero(x) shape = Shape(where) rest = %s(whole, shape) y = ConstantOfShape(rest) }"""
    assert sizes(read(model(text % "Sub")))["y"] == 9 * 4
    assert "tensor 'y'" in refusal(model(text % "Div"))
    assert "tensor 'y'" in refusal(model(text % "Mod"))


UNKNOWN_OPERATORS = """g (float[4] x, int64[2] s) => (float[?, ?] y, float[?, ?] z) <float[?, ?] b> {
    a = mine.Spread(x) b = Relu(a) n = Shape(b) c = ConstantOfShape(n) d = mine.Spread(b) y = Add(d, c)
    e = Expand(x, s) z = Neg(e)
}"""


def test_every_tensor_that_needs_a_shape_is_named_at_once_and_no_other():
    assert re.findall(r"^  '(\w)'", refusal(model(UNKNOWN_OPERATORS)), re.MULTILINE) == ["a", "d", "e"]
    made = model("g (float[?] a, float[n] b) => (float[?] d) { c = Add(a, b) d = mine.Spread(c) }")
    assert re.findall(r"^  '(\w)'", refusal(made), re.MULTILINE) == ["a", "d"]
    assert "give --dim n=N" in refusal(made).splitlines()[0]


def test_later_shapes_follow_from_the_shape_of_any_tensor():
    graph = read(model(UNKNOWN_OPERATORS), shapes={"a": (1, 3), "d": (5, 1), "e": (2, 4)})
    assert [(shapes(graph)[name], sizes(graph)[name]) for name in "cyz"] == [((1, 3), 12), ((5, 3), 60), ((2, 4), 32)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"nothing": (1,)}, "no other tensor"),
        ({"h": (5,)}, "'h' is [4], so it cannot be [5]"),
        ({"where": (2, 3)}, "'where' is [1, ?], at most [1, 4], so it cannot be [2, 3]"),
        ({"where": (1, 5)}, "cannot be [1, 5]"),
        ({"parts": (4,)}, "'parts' is not a tensor"),
        ({"untyped": (4,)}, "only --size helps"),
    ],
)
def test_a_shape_that_cannot_be_used_is_refused(given, cause):
    made = model(
        "g (float[4] x) => () { h = Relu(x) where = NonZero(h) parts = SplitToSequence(x) untyped = mine.F(x) }"
    )
    assert cause in refusal(made, shapes=given)


@pytest.mark.parametrize(
    ("opset", "weights", "node", "expected"),
    [
        (9, "", "other, y = Dropout(x)", (1, 1, 10)),
        (13, "", "y = MaxPool<kernel_shape = [1], strides = [4], ceil_mode = 1>(x)", (1, 1, 3)),
        (13, "<float[3] s = {1, 1, 1.4}>", 'y = Resize(x, "", s)', (1, 1, 14)),
        (13, "<float[1, 1, 1] w = {1}>", "y = ConvTranspose<output_shape = [5]>(x, w)", (1, 1, 5)),
        (13, "<float a = {0.7}, float b = {2.2}, float c = {0.1}>", "y = Range(a, b, c)", (16,)),
        (13, "", 't = Transpose(x) y = Einsum<equation = "ijk,ijl->ikl">(x, t)', (10, 10, 1)),
        (9, "", "y = Slice<starts = [-15], ends = [2], axes = [2]>(x)", (1, 1, 2)),
        (11, "", "s = Shape(x) ones = ConstantOfShape<value = int64[1] {1}>(s) y = NonZero(ones)", (3, 10)),
    ],
)
def test_shapes_that_the_onnx_package_misses(opset, weights, node, expected):
    made = model(f"g (float[1, 1, 10] x) => (float[?] y) {weights} {{ {node} }}", opset)
    assert shapes(read(made))["y"] == expected
