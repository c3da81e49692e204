"""Shapes that Paddle saves wrongly or not at all: rules, bounds, assumptions and the user's own."""

import pytest

import memplan
from paddle_programs import Pir, double_attribute, legacy_op, save_legacy, scalar_attribute, tensor, variable_attribute
from places import FAULTS

COUNT, FLAG = tensor(1, dtype="i64"), tensor(1, dtype="bool")


def register(graph, value):
    name = value if isinstance(value, str) else f"v{value}"
    return next(register for register in graph.registers if register.id == name)


def ints(p, *values):
    return p.op("full_int_array", [], tensor(len(values), dtype="i64"), value=list(values))


def selected(p, x):
    """At most 12 elements of x, and their number."""
    picked = p.op("masked_select", [x, x], tensor(-1))
    return picked, p.op("shape64", [picked], COUNT)


def needing_help(path, **bindings):
    with pytest.raises(memplan.InputError, match="cannot be sized") as refusal:
        memplan.load(path, **bindings)
    return [line.split("'")[1] for line in str(refusal.value).splitlines() if "'" in line]


@pytest.mark.parametrize(
    ("name", "bindings", "op", "sizes"),
    [
        ("nms_rows.pdmodel", {}, "matrix_nms", [576, 96]),
        ("nms_rows.pdmodel", {}, "scale", [576]),
        ("diag_offset.json", {"shapes": {"x": (20,)}}, "diag", [1936]),
        ("upsample_scale.pdmodel", {"dims": {"batch": 3}}, "nearest_interp_v2", [1536]),
        ("halved_dimension.pdmodel", {"shapes": {"x": (1, 10)}}, "reshape2", [40, 0]),
        ("layer_norm_rows.pdmodel", {"shapes": {"x": (2, 5, 8)}}, "layer_norm", [320, 40, 40]),
        ("flat_cumsum.json", {"shapes": {"x": (2, 3, 4)}}, "cumsum", [96]),
        ("pixel_shuffle_batch.pdmodel", {"dims": {"batch": 2}}, "scale", [576]),
        ("pixel_shuffle_negative.pdmodel", {"shapes": {"x": (1, 8, 3, 3)}}, "scale", [288]),
    ],
)
def test_results_have_their_true_sizes(name, bindings, op, sizes):
    graph = memplan.load(FAULTS / name, **bindings)
    (task,) = (task for task in graph.tasks if task.op == op)
    assert [register(graph, result).bytes for result in task.writes] == sizes
    assert not any("cannot check the shapes" in note for note in graph.notes)


def test_a_bound_is_named_and_may_be_lowered_but_not_raised():
    path, rows = FAULTS / "nms_rows.pdmodel", "matrix_nms_0.tmp_0"
    assert "largest size" in memplan.load(path).notes[0] and rows in memplan.load(path).notes[0]
    assert memplan.load(path, shapes={rows: (10, 6)}).registers[-1].bytes == 240
    assert memplan.load(path, sizes={rows: 576}).registers[-1].bytes == 576
    for shape in ((25, 6), (10, 5), (60,)):
        with pytest.raises(memplan.InputError, match=r"is at most \[24, 6\]"):
            memplan.load(path, shapes={rows: shape})


@pytest.mark.parametrize(("start", "end", "most"), [(2, 100, 10), (0, -1, 11), (-3, 5, 3), (-20, 4, 12)])
def test_a_slice_of_a_bounded_tensor_covers_every_length(tmp_path, start, end, most):
    p = Pir()
    picked, _ = selected(p, p.data("x", tensor(12)))
    part = p.op("slice", [picked, ints(p, start), ints(p, end)], tensor(-1), axes=[0])
    assert register(memplan.load(p.save(tmp_path, part)), part).shape == (most,)
    assert most >= max(len(range(length)[start:end]) for length in range(13))


def test_a_slice_that_starts_at_a_bounded_count_may_be_whole(tmp_path):
    p = Pir()
    x = p.data("x", tensor(12))
    rest = p.op("slice", [x, selected(p, x)[1], ints(p, 12)], tensor(-1), axes=[0])
    assert register(memplan.load(p.save(tmp_path, rest)), rest).shape == (12,)


@pytest.mark.parametrize("op", ["subtract", "floor_divide", "remainder"])
def test_a_size_that_does_not_grow_with_a_bound_is_not_taken_at_the_bound(tmp_path, op):
    p = Pir()
    x = p.data("x", tensor(12))
    filled = p.op("full_with_tensor", [x, p.op(op, [ints(p, 24), selected(p, x)[1]], COUNT)], tensor(-1))
    assert needing_help(p.save(tmp_path, filled)) == [f"v{filled}"]


def test_a_bounded_extent_cancels_only_against_itself(tmp_path):
    p = Pir()
    x = p.data("x", tensor(12))
    picked, count = selected(p, x)
    own, other = (
        p.op("reshape", [source, p.op("0.combine", [count, ints(p, -1)], tensor())], tensor(-1, -1))
        for source in (picked, selected(p, x)[0])
    )
    path = p.save(tmp_path, own, other)
    assert needing_help(path) == [f"v{other}"]
    assert register(memplan.load(path, shapes={f"v{other}": (12, 12)}), own).shape == (12, 1)


def test_a_bounded_operand_that_may_be_broadcast_is_not_overwritten(tmp_path):
    p = Pir()
    x = p.data("x", tensor(12))
    one, other = selected(p, x)[0], selected(p, x)[0]
    total = p.op("add", [one, other], tensor(-1))
    doubled = p.op("multiply", [total, p.data("two", tensor(1))], tensor(-1))
    graph = memplan.load(p.save(tmp_path, doubled))
    assert (register(graph, total).may_overwrite, register(graph, doubled).may_overwrite) == ((), (f"v{total}",))


def test_what_follows_an_if_is_sized_for_either_branch(tmp_path):
    p, short, long = Pir(), Pir(), Pir()
    x = p.data("x", tensor(12))
    long.yielding(long.op("tile", [x, ints(long, 2)], tensor(24)))
    result = p.op("if", [p.data("flag", FLAG)], tensor(-1), blocks=[short.yielding(x), long])
    after = p.op("relu", [result], tensor(-1))
    assert register(memplan.load(p.save(tmp_path, after)), after).bytes == 96


def test_the_largest_shape_of_a_carried_value_sizes_the_loop(tmp_path):
    p, body = Pir(), Pir(tensor(-1))
    x, flag, carried = p.data("x", tensor(12)), p.data("flag", FLAG), f"arg{-body.args[0]}"
    twice = body.op("tile", [body.args[0], ints(body, 2)], tensor(-1))
    capped = body.op("slice", [twice, ints(body, 0), ints(body, 50)], tensor(-1), axes=[0])
    after = p.op("relu", [p.op("while", [flag, x], tensor(-1), blocks=[body.yielding(flag, capped)])], tensor(-1))
    path = p.save(tmp_path, after)
    assert needing_help(path) == needing_help(path, shapes={carried: (40,)}) == [carried]
    graph = memplan.load(path, shapes={carried: (50,)})
    assert [register(graph, value).bytes for value in (carried, twice, after)] == [200, 400, 200]
    assert memplan.verify(memplan.plan(graph)) == []


def test_a_variable_that_is_written_in_two_shapes_takes_the_users_largest(tmp_path):
    ops = [legacy_op("expand", {"X": "x"}, {"Out": "y"}, expand_times=[times]) for times in (1, 3)]
    path = save_legacy(
        tmp_path, ({"x": [4], "y": [-1], "z": [-1]}, [*ops, legacy_op("relu", {"X": "y"}, {"Out": "z"})])
    )
    assert needing_help(path) == ["y"]
    assert register(memplan.load(path, shapes={"y": (12,)}), "z").bytes == 48
    with pytest.raises(memplan.InputError, match=r"must hold \[12\]"):
        memplan.load(path, shapes={"y": (11,)})


def test_one_message_names_all_that_need_a_shape_and_none_that_follow(tmp_path):
    p = Pir()
    first = p.op("3.custom", [p.data("x", tensor(-1, 4))], tensor(-1, 4))
    follower = p.op("relu", [first], tensor(-1, 4))
    second = p.op("3.custom", [follower], tensor(-1))
    by_shape = p.op("expand", [second, p.op("shape64", [follower], tensor(2, dtype="i64"))], tensor(-1, -1))
    by_data = p.op("reshape", [follower, p.data("shape", COUNT)], tensor(-1))
    path, own = p.save(tmp_path, by_shape, by_data), [f"v{first}", f"v{second}", f"v{by_data}"]
    assert needing_help(path) == ["x", *own]
    assert needing_help(path, dims={"batch": 2}) == own
    graph = memplan.load(path, dims={"batch": 2}, shapes=dict(zip(own, [(5, 4), (1,), (20,)], strict=True)))
    assert register(graph, follower).shape == register(graph, by_shape).shape == (5, 4)


def test_a_shape_that_contradicts_a_known_one_is_refused(tmp_path):
    p = Pir()
    known = p.op("relu", [p.data("x", tensor(2, 4))], tensor(2, 4))
    unknown = p.op("3.custom", [known], tensor(-1, 4))
    path = p.save(tmp_path, unknown)
    for shapes in ({f"v{known}": (3, 4)}, {f"v{unknown}": (3, 5)}, {f"v{unknown}": (12,)}):
        with pytest.raises(memplan.InputError, match="so it cannot be"):
            memplan.load(path, shapes=shapes)


def test_a_saved_shape_that_no_rule_checks_is_an_assumption_that_the_user_can_correct(tmp_path):
    p = Pir()
    unchecked = p.op("3.custom", [p.data("x", tensor(8))], tensor(1))
    after = p.op("relu", [unchecked], tensor(1))
    path = p.save(tmp_path, after)
    (note,) = memplan.load(path).notes
    assert f"TENSOR is among 'v{unchecked}'." in note and "for the results of '3.custom'." in note
    graph = memplan.load(path, shapes={f"v{unchecked}": (9,)})
    assert register(graph, after).bytes == 36 and not any("cannot check the shapes" in note for note in graph.notes)


def test_a_saved_shape_that_came_from_a_wrong_one_is_not_assumed(tmp_path):
    p = Pir()
    square = p.op("diag", [p.data("x", tensor(-1))], tensor(1, 1), offset=2)
    unchecked = p.op("3.custom", [square], tensor(1, 1))
    assert needing_help(p.save(tmp_path, unchecked), dims={"batch": 20}) == [f"v{unchecked}"]


def test_a_rule_does_not_shrink_what_paddle_worked_out_from_fixed_shapes(tmp_path):
    p = Pir()
    result = p.op("relu", [p.data("x", tensor(4))], tensor(8))
    graph = memplan.load(p.save(tmp_path, result))
    assert register(graph, result).bytes == 32 and "cannot check the shapes" in graph.notes[0]


@pytest.mark.parametrize("value", [6, 6.0, "6", scalar_attribute(6), double_attribute(6)], ids=range(5))
def test_each_kind_of_attribute_can_give_a_shape(tmp_path, value):
    ops = [
        legacy_op("fill_constant", {}, {"Out": "n"}, shape=[1], value=value),
        legacy_op("expand", {"X": "x"}, {"Out": "y"}, expand_times=variable_attribute("n")),
    ]
    graph = memplan.load(save_legacy(tmp_path, ({"x": [2], "n": [1], "y": [-1]}, ops)))
    assert register(graph, "y").shape == (12,) and graph.tasks[-1].reads == ("x", "n")


def test_elements_that_are_no_numbers_are_unknown(tmp_path):
    p = Pir()
    values = p.op("assign_value", [], tensor(1), shape=[1], values=[[1]])
    assert register(memplan.load(p.save(tmp_path, values)), values).bytes == 4
