"""Overlap distances and new orders for TFLite models. tests/frameworks/ runs them in the real interpreter."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

import memplan
import tflite_models as models
from memplan.formats.tflite.distances import min_distance
from memplan.formats.tflite.model import parse_model
from random_orders import shuffled
from tflite_kernels import OPS, lone_kernel, random_cnn
from tflite_models import ROW, Net, serialised


def distance_of(net):
    model = parse_model(serialised(net))
    return min_distance(model, model.subgraphs[0].operations[0])


def survives(reads, count, distance):
    """Runs the kernel on one array, with the operand's `count` elements `distance` above the result."""
    memory = [None] * distance + list(range(count)) + [None] * len(reads)
    for element, sources in enumerate(reads):
        if any(memory[distance + source] != source for source in sources):
            return False
        memory[element] = None
    return True


@pytest.mark.parametrize("op", OPS)
def test_the_distance_is_the_least_from_which_on_a_simulated_kernel_survives(op):
    for seed in range(80):
        dtype = ("int8", "int16", "float32")[seed % 3]
        net, reads = lone_kernel(op, dtype, random.Random(seed))
        reads, count = list(reads), np.prod(net.tensors[0][0])
        distance, rest = divmod(distance_of(net), np.dtype(dtype).itemsize)
        assert not rest and all(survives(reads, count, distance + more) for more in (0, 1, 2, 5, 17)), seed
        is_dilated = "CONV" in op and max(net.operators[0][3][-2:]) > 1
        assert not distance or is_dilated or not survives(reads, count, distance - 1), seed


def conv(result=(1, 4, 4, 8), weights=(8, 3, 3, 8), options=(0, 1, 1), dtype="float32", op="CONV_2D"):
    net = Net()
    x = net.input((1, 4, 4, 8))
    return net.returning(net.op(op, x, net.constant(np.ones(weights)), shape=result, dtype=dtype, options=options))


def test_nothing_is_claimed_of_an_operator_whose_parts_do_not_agree():
    assert distance_of(conv()) == 4 * (5 * 8 + 7)
    odd = [
        conv(result=(1, 3, 4, 8)),
        conv(result=(2, 4, 4, 8)),
        conv(result=(4, 4, 8)),
        conv(weights=(8, 3, 3, 5)),
        conv(weights=(4, 3, 3, 8)),
        conv(options=(0, 0, 1)),
        conv(options=(2, 1, 1)),
        conv(dtype="int8"),
        conv(weights=(1, 3, 3, 8), options=(0, 1, 1, 2), op="DEPTHWISE_CONV_2D"),
        conv(op="TRANSPOSE_CONV"),
    ]
    net = Net()
    odd.append(net.returning(net.op("PAD", net.input([4]), net.input([1, 2], "int32"), shape=[6])))
    assert [distance_of(net) for net in odd] == [None] * len(odd)


def test_the_written_model_verifies_and_names_its_kernels(cli, tmp_path):
    (original := tmp_path / "conv.tflite").write_bytes(serialised(conv()))
    result = cli("plan", original, "--overlap", "-o", out := tmp_path / "out.tflite")
    for text in (result.output, cli("verify", out).output):
        assert "with TFLite Micro's reference kernels" in " ".join(text.split())
    assert memplan.verify(out) == []
    assert json.loads(cli("plan", original, "--overlap", "--json").stdout)["tflite"]["head_bytes"] == 512 + 192
    out.write_bytes(serialised(conv(), offsets=[176, -1, 0]))
    assert "must start at least 188 B" in memplan.verify(out)[0].message


def results_in_order(graph):
    return [task.writes for task in graph.tasks]


def test_any_legal_order_is_written(tmp_path):
    original, out, moved = tmp_path / "in.tflite", tmp_path / "out.tflite", 0
    for seed in range(30):
        original.write_bytes(
            serialised(*(models.two_variables() if seed % 2 else [random_cnn(random.Random(seed), "int8")]))
        )
        graph = shuffled(own := memplan.load(original), seed)
        memplan.plan(graph, keep_inputs=True, effort=0.01).save(out)  # with kept inputs, offsets are always written
        assert results_in_order(memplan.load(out)) == results_in_order(graph), seed
        moved += results_in_order(graph) != results_in_order(own)
    assert moved > 15


def test_an_order_that_the_file_cannot_hold_is_refused(tmp_path):
    main, init = Net(), Net()
    main.add("CALL_ONCE", [], [], (1,))
    init.op("NEG", init.constant(np.ones(ROW)))
    (original := tmp_path / "in.tflite").write_bytes(serialised(main.returning(main.op("NEG", main.input(ROW))), init))
    graph = memplan.load(original)
    start, inner, end, outer = graph.tasks
    tasks = tuple(replace(t, after=(), order_in_graph=rank) for rank, t in enumerate([start, outer, inner, end]))
    with pytest.raises(memplan.OutputError, match="into or within a subgraph"):
        memplan.plan(replace(graph, tasks=tasks)).save(tmp_path / "out.tflite")


@pytest.mark.parametrize(("keys", "flag"), [({"members": ("a", "b")}, "--fuse"), ({"clone_of": "a"}, "--recompute")])
def test_a_changed_graph_is_refused_with_the_pass_that_changed_it(tmp_path, keys, flag):
    (original := tmp_path / "conv.tflite").write_bytes(serialised(conv()))
    plan = memplan.plan(memplan.load(original))
    graph = replace(plan.graph, tasks=(replace(plan.graph.tasks[0], **keys),))
    with pytest.raises(memplan.OutputError, match=f"cannot express {flag}"):
        replace(plan, graph=graph).save(tmp_path / "out.tflite")
