"""ONNX: If, Loop and Scan."""

from itertools import pairwise

import pytest

import memplan
import onnx_models
from onnx_models import model
from onnx_truth import read

EXECUTIONS = ["sequential", "dataflow"]


def planned(text, execution="sequential", **bindings):
    return memplan.plan(read(model(text), **bindings), execution=execution)


def registers(plan):
    return {register.id: register for register in plan.graph.registers}


def overlapping(plan, name, prefix):
    """The registers under `prefix` that lie on any byte of `name`."""
    spans = {
        r.id: (spot.offset, spot.offset + r.bytes) for r in plan.graph.registers if (spot := plan.placements.get(r.id))
    }
    start, stop = spans[name]
    others = {other: span for other, span in spans.items() if other.startswith(prefix) and other != name}
    assert others
    return [other for other, (low, high) in others.items() if low < stop and start < high]


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_a_second_if_does_not_overwrite_the_result_of_the_first(execution):
    plan = planned(onnx_models.TWO_IFS, execution)
    assert overlapping(plan, "a", "If#2/") == overlapping(plan, "a", "b") == []
    assert overlapping(plan, "outer", "If#1/") == []
    assert {"If#1/then_branch/r", "If#1/else_branch/r", "If#2/then_branch/r"} <= registers(plan).keys()
    assert plan.summary.arena_bytes < plan.summary.unshared_bytes / 2 + 256


@pytest.mark.parametrize("execution", EXECUTIONS)
@pytest.mark.parametrize(
    ("text", "body", "kept"),
    [(onnx_models.LOOP, "Loop#1/", ["outer", "last", "all"]), (onnx_models.SCAN, "Scan#1/", ["outer", "xs", "all"])],
    ids=["Loop", "Scan"],
)
def test_a_loop_keeps_what_its_next_iteration_reads(text, body, kept, execution):
    plan = planned(text, execution)
    assert [other for name in kept for other in overlapping(plan, name, body)] == []


def test_a_nested_body_keeps_a_value_from_two_levels_out():
    plan = planned("""g (float[64] x, bool p, int64 n) => (float[64] y) {
        outer = Neg(x)
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[64] state) => (bool d, float[64] next) {
            d = Identity(c)
            h = If(p) <then_branch = t () => (float[64] r) { r = Add(outer, state) },
                       else_branch = e () => (float[64] r) { r = Neg(state) }>
            k = Softmax(h)
            next = Softmax(k)
        }>
    }""")
    assert overlapping(plan, "outer", "Loop#1/") == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("LOOP", {"all": 5 * 256, "last": 256}),
        ("GROWING_LOOP", {"y": 7 * 32, "Loop#0/body/past": 6 * 32, "Loop#0/body/more": 7 * 32}),
        ("COUNTING_LOOP", {"all": 7 * 32}),
        ("SCAN", {"all": 48, "Scan#1/body/item": 16}),
        ("SEQUENCE_LOOP", {"full": 4 * 64, "y": 4 * 64}),
    ],
)
def test_loops_are_sized(name, expected):
    found = registers(planned(getattr(onnx_models, name)))
    assert {tensor: found[tensor].bytes for tensor in expected} == expected


def test_a_result_has_room_for_the_state_of_every_iteration():
    plan = planned("""g (float[8] x) => (float[?] y) <int64 n = {3}, int64[1] one = {1}, int64[1] end = {99}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
            d = Identity(c) t = Slice(s, one, end) }>
    }""")
    assert registers(plan)["y"].bytes == 32


def test_a_loop_is_followed_where_that_gives_a_shape_in_place_of_a_bound():
    plan = planned("""g (float[9] x) => (float[?, ?] y) <int64 n = {3}, int64[1] zero = {0}, int64[1] one = {1}> {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[?] item) {
            d = Identity(c) start = Unsqueeze(i, zero) end = Add(start, one) item = Slice(x, start, end) }>
    }""")
    assert registers(plan)["y"].shape == (3, 1)


def with_trips_as_input(text):
    head, _, rest = text.partition(" <int64 n = {")
    return head.replace("g (", "g (int64 n, ") + rest.partition("}>")[2]


def test_an_unknown_trip_count_needs_a_size_for_what_grows():
    with pytest.raises(memplan.InputError, match=r"'all'.*number of iterations.*--size"):
        planned(with_trips_as_input(onnx_models.LOOP))
    assert registers(planned(with_trips_as_input(onnx_models.LOOP), sizes={"all": 2560}))["all"].bytes == 2560
    growing = with_trips_as_input(onnx_models.GROWING_LOOP)
    with pytest.raises(memplan.InputError, match=r"'Loop#0/body/past'.*changes from one iteration"):
        planned(growing)
    assert registers(planned(growing, sizes={"Loop#0/body/past": 320}))["y"].bytes == 352


BRANCHES = """g (float[n] x, bool p) => (float[?] y) <int64 one = {1}> {
    count = Size(x)
    single = Equal(count, one)
    h = If(%s) <then_branch = t () => (float[?] r) { r = Neg(x) },
                else_branch = e () => (float[?] r) { r = Concat<axis = 0>(x, x) }>
    y = Concat<axis = 0>(h, x)
}"""


def test_branches_of_different_shapes_are_given_room_for_the_larger():
    found = registers(planned(BRANCHES % "p", dims={"n": 4}))
    assert (found["h"].bytes, found["h"].shape, found["y"].bytes) == (32, None, 48)


@pytest.mark.parametrize(("n", "shape"), [(1, (1,)), (4, (8,))])
def test_a_condition_that_follows_from_shapes_picks_its_branch(n, shape):
    assert registers(planned(BRANCHES % "single", dims={"n": n}))["h"].shape == shape


def test_no_task_can_move_into_a_body():
    graph = read(model(onnx_models.LOOP.replace("outer = Neg(x)", "outer = Neg(x) aside = Abs(x)")))
    start = next(task for task in graph.tasks if task.op == "Loop")
    assert set(start.after) == {"Neg#0", "Abs#1"}
    inside = graph.tasks[start.order_in_graph :]
    assert all(task.effects and before.id in task.after for before, task in pairwise(inside))
