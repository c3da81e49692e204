"""ONNX: operators with rules of our own, and caches. tests/frameworks/test_onnxruntime.py runs the same cases."""

import pytest

import memplan
from memplan.formats.onnx import bounds, contrib, corrections, inference, selections, standard, value_ranges
from memplan.formats.onnx.blocks import OPERATORS
from onnx_models import model
from onnx_rule_cases import BOUNDED, DICT_VECTORIZER, EXACT, operators_of, parsed
from onnx_truth import read
from places import FAULTS

WITH_RULES = {*inference.RULES, *contrib.RULES, *corrections.CORRECTIONS, *standard._EMPTY_MEANS_ABSENT}


def registers(graph):
    return {register.id: register for register in graph.registers}


def covered(cases):
    return set().union(*map(operators_of, cases))


def test_every_rule_has_a_case_that_onnxruntime_runs():
    assert WITH_RULES - covered([*EXACT, DICT_VECTORIZER]) == set()


def test_every_operator_that_makes_or_passes_a_bound_has_a_case_that_onnxruntime_runs():
    arithmetic = {*value_ranges._RISING_IN_ALL, *value_ranges._RISING_IN_FIRST, *value_ranges._FALLING_IN}
    assert {*selections.BOUNDS, *bounds._MONOTONE, *bounds._SHAPED_AS_FIRST, *arithmetic} - covered(BOUNDED) == set()


def test_an_operator_with_a_rule_is_not_taken_for_an_unknown_one():
    assert {*WITH_RULES, *selections.BOUNDS} - OPERATORS.keys() == set()


def test_every_case_is_sized_without_help():
    for text in (*EXACT, *BOUNDED):
        assert read(parsed(text)).tasks, text


@pytest.mark.parametrize(
    ("name", "dims", "expected"),
    [
        ("simplified_ln", {}, {"y": 262_144}),
        ("resize_empty_scales", {}, {"y": 144}),
        ("tree_classifier", {}, {"label": 8, "p": 12}),
        ("group_norm_18", {}, {"y": 64}),
        ("embed_layer_norm", {}, {"y": 48, "mi": 4}),
        ("kv_gqa", {"s": 1, "past": 255, "total": 256}, {"o": 64, "nk": 16_384, "nv": 16_384}),
    ],
)
def test_an_ordinary_file_is_sized(name, dims, expected):
    found = registers(memplan.load(FAULTS / f"{name}.onnx", dims=dims))
    assert {tensor: found[tensor].bytes for tensor in expected} == expected


def test_a_scattered_cache_is_updated_in_place():
    graph = memplan.load(FAULTS / "kv_scatter.onnx")
    assert memplan.plan(graph, align=1).summary.arena_bytes == 16_456
    assert memplan.plan(graph, align=1, inplace=False).summary.arena_bytes == 32_840


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("float[1, 8, 4] new, float[1, 8, 4] old", "new = TensorScatter(past, row, at) old = Add(past, new)"),
        ("float[1, 8, 4] new, float[1, 8, 4] past", "new = TensorScatter(past, row, at)"),
        ("float[1, 8, 4] new", 'new = TensorScatter<mode = "circular">(past, past, at)'),
        ("float[1, 8, 4] new", 'same = Identity(past) new = TensorScatter<mode = "circular">(past, same, at)'),
    ],
)
def test_a_cache_that_is_still_needed_is_not_overwritten(outputs, nodes):
    made = model(f"g (float[1, 8, 4] past, float[1, 1, 4] row, int64[1] at) => ({outputs}) {{ {nodes} }}", opset=24)
    placements = memplan.plan(read(made)).placements
    assert abs(placements["new"].offset - placements["past"].offset) >= 128


def test_a_grouped_cache_is_updated_in_place_only_if_it_keeps_its_length():
    def overwrites(past, total):
        graph = memplan.load(FAULTS / "kv_gqa.onnx", dims={"s": 1, "past": past, "total": total})
        assert "total_sequence_length" in graph.notes[-1]
        return {r.id: (r.may_overwrite, r.bytes) for r in graph.registers if r.may_overwrite}

    assert overwrites(255, 256) == {}  # each head's rows would move
    assert overwrites(256, 256) == overwrites(256, 9) == {"nk": (("pk",), 16_384), "nv": (("pv",), 16_384)}


GROUPED = """g (float[1, s, 16] q, float[1, 2, %s, 8] pk, float[1, 2, %s, 8] pv, int32[1] last, int32 total)
    => (float[1, 2, %s, 8] nk, float[1, 2, %s, 8] nv) {
    o, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(q, q, q, pk, pv, last, total)
}"""


def test_the_length_of_a_cache_comes_from_the_file_or_the_user():
    assert registers(read(model(GROUPED % ((64,) * 4)), dims={"s": 1}))["nk"].may_overwrite == ("pk",)
    stale = model(GROUPED % ("past", "past", 64, 64))
    with pytest.raises(memplan.InputError, match=r"(?s)'nk'.*'nv'"):
        read(stale, dims={"s": 1, "past": 64})
    assert (
        registers(read(stale, dims={"s": 1, "past": 64}, shapes=dict.fromkeys(("nk", "nv"), (1, 2, 65, 8))))["nv"].bytes
        == 4160
    )
    with pytest.raises(memplan.InputError, match=r"at least \[1, 2, 64, 8\]"):
        read(stale, dims={"s": 1, "past": 64}, shapes={"nk": (1, 2, 63, 8)})
