"""Plans, and every claim of the operator table, in the real tflite-micro interpreter."""

import csv
import faulthandler
import json
import os
import random
import re
from itertools import product

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

import memplan
import tflite_models as models
from memplan.formats.operators import operator_table
from memplan.formats.tflite import support
from memplan.formats.tflite.distances import min_distance
from memplan.formats.tflite.kernels import PACKAGE, builtin_names, kernel_types, without_scratch
from memplan.formats.tflite.model import parse_model
from memplan.formats.tflite.stored import layout_of
from memplan.formats.tflite.writing import with_offsets
from memplan.runtimes.tflite_micro.measuring import measure
from places import CORPUS, FAULTS, needs_corpus
from random_orders import shuffled
from tflite_kernels import IMAGE, OPS, RESIZING_OPS, alone, lone_kernel, random_cnn, resized_between
from tflite_models import ROW, Net, serialised

TABLE = operator_table(PACKAGE)
OWN = {
    "two_ifs": models.two_ifs(),
    "shared_branches": models.two_ifs(share_branches=True),
    "loop": models.loop(),
    "branch_and_loop": models.branch_and_loop(),
    "accumulator": models.accumulator(),
}


def corpus_rows(name):
    path = CORPUS / "tflite" / name
    return {row["name"]: row for row in csv.DictReader(path.read_text().splitlines())} if path.exists() else {}


def replanned(cli, original, tmp_path, *options):
    out = tmp_path / "out.tflite"
    summary = json.loads(cli("plan", original, "-o", out, "--json", *options).stdout)["tflite"]
    result = cli("verify", out, "--against", original, "--json")
    assert result.exit_code == 0, result.output
    return summary, json.loads(result.stdout)["interpreter"]


@pytest.fixture
def run(capfd):
    """The head, and the outputs of a few invokes, in this process."""

    def run(data, invokes=4, **settings):
        interpreter, numbers, outputs = (
            runtime.Interpreter.from_bytes(data, arena_size=1 << 20, **settings),
            np.random.default_rng(1),
            [],
        )
        main = parse_model(data).subgraphs[0]
        for _ in range(invokes):
            for index in range(len(main.inputs)):
                details = interpreter.get_input_details(index)
                values = numbers.uniform(-60, 60, details["shape"])
                values = values > 0 if details["dtype"] == np.bool_ else values
                interpreter.set_input(values.astype(details["dtype"]), index)
            interpreter.invoke()
            outputs += [interpreter.get_output(index).tobytes() for index in range(len(main.outputs))]
        interpreter.print_allocations()
        return int(re.search(r"allocation head (\d+)", capfd.readouterr().err)[1]), outputs

    return run


@needs_corpus
@pytest.mark.parametrize("name", corpus_rows("techniques.csv"))
def test_a_corpus_model_gives_the_same_outputs_in_no_more_head(cli, tmp_path, name):
    expected = corpus_rows("techniques.csv")[name] | corpus_rows("index.csv")[name]
    summary, measured = replanned(cli, CORPUS / "tflite" / f"{name}.tflite", tmp_path)
    assert measured["identical"] and measured["tensors_compared"] and not measured["why_no_tensors"]
    assert measured["planned"]["head_bytes"] <= int(expected["head_offsets_only"])
    assert measured["planned"]["tail_bytes"] == measured["original"]["tail_bytes"]
    assert measured["original"]["head_bytes"] == int(expected["tflm_head_bytes"])
    assert measured["original"]["smallest_arena_bytes"] == int(expected["min_arena_bytes"])
    if not summary["scratch_operators"]:
        assert summary["head_bytes"] == measured["planned"]["head_bytes"]


@needs_corpus
@pytest.mark.parametrize("name", corpus_rows("index.csv"))
def test_overlap_and_a_new_order_reach_the_best_known_head(cli, run, tmp_path, name):
    original, out = CORPUS / "tflite" / f"{name}.tflite", tmp_path / "out.tflite"
    assert cli("plan", original, "--overlap", "--reorder", "-o", out).exit_code == 0
    (_, expected), (head, found) = run(original.read_bytes(), 100), run(out.read_bytes(), 100)
    assert found == expected
    assert head <= int(corpus_rows("index.csv")[name]["best_known_head_bytes"])


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize("op", OPS)
def test_a_kernel_works_at_its_distance_and_fails_one_element_closer(run, op, dtype):
    closer = []
    for seed in range(60):
        net, _ = lone_kernel(op, dtype, random.Random(seed))
        model, width = parse_model(data := serialised(net)), np.dtype(dtype).itemsize
        distance, expected = min_distance(model, model.subgraphs[0].operations[0]), run(data)[1]
        for at in (distance, distance + width, distance + 16, distance - width)[: 3 + (distance > 0)]:
            same = run(serialised(net, offsets=[at, *[-1] * (len(net.tensors) - 2), 0]))[1] == expected
            assert same or at < distance, seed
            closer += [same] if at < distance else []
    assert sum(closer) < len(closer) / 3  # a lost value need not change a maximum, and dilation leaves slack


def test_random_networks_give_the_same_outputs_with_overlap_and_a_new_order(run, tmp_path):
    original, out, smaller = tmp_path / "model.tflite", tmp_path / "out.tflite", 0
    for seed in range(150):
        original.write_bytes(data := serialised(random_cnn(random.Random(seed), "int8" if seed % 3 else "float32")))
        (before, expected), heads = run(data), []
        for passes in (False, True):
            memplan.plan(memplan.load(original), overlap=passes, reorder=passes, effort=0.01).save(out)
            head, found = run(out.read_bytes())
            assert found == expected and head <= before, seed
            heads.append(head)
        assert heads[1] <= heads[0], seed
        smaller += heads[1] < heads[0]
    assert smaller > 50


def test_variables_hold_the_same_values_in_any_legal_order(run, tmp_path):
    (original := tmp_path / "model.tflite").write_bytes(data := serialised(*models.two_variables()))
    for seed in range(40):
        memplan.plan(shuffled(memplan.load(original), seed), keep_inputs=True).save(out := tmp_path / "out.tflite")
        assert run(out.read_bytes())[1] == run(data)[1], seed


@pytest.mark.parametrize("name", OWN)
def test_control_flow_gives_the_same_outputs_in_the_head_that_was_promised(cli, tmp_path, name):
    (original := tmp_path / "model.tflite").write_bytes(serialised(*OWN[name]))
    summary, measured = replanned(cli, original, tmp_path)
    assert (
        summary["writes_offsets"]
        and measured["identical"]
        and measured["outputs_vary"]
        and measured["tensors_compared"]
    )
    assert summary["runtime_head_bytes"] == measured["original"]["head_bytes"]
    assert summary["head_bytes"] == measured["planned"]["head_bytes"] < measured["original"]["head_bytes"]


@pytest.mark.parametrize(("nets", "lost", "over"), [(models.two_ifs(), "t3", "s3.t2"), (models.loop(), "t2", "s2.t4")])
def test_a_fault_that_the_verifier_finds_changes_the_real_outputs(cli, tmp_path, nets, lost, over):
    (original := tmp_path / "model.tflite").write_bytes(data := serialised(*nets))
    model = parse_model(data)
    apart = {key.id: 256 * position for position, key in enumerate(model.tensors)}
    apart[over] = apart[lost]
    (bad := tmp_path / "bad.tflite").write_bytes(with_offsets(model, {key: apart[key.id] for key in model.tensors}))
    result = cli("verify", bad, "--against", original, "--json")
    assert result.exit_code == 1
    assert {fault["kind"] for fault in json.loads(result.stdout)["faults"]} == {"clobber", "outputs"}


def test_an_original_that_cannot_run_is_unusable_and_a_planned_one_is_a_failure(cli, tmp_path):
    net = Net()
    (custom := tmp_path / "custom.tflite").write_bytes(serialised(net.returning(net.op("mine", net.input([4])))))
    assert (result := cli("verify", models.SAMPLE, "--against", custom)).exit_code == 2
    assert "custom.tflite: it does not run" in result.output
    assert (result := cli("verify", custom, "--against", models.SAMPLE)).exit_code == 1
    assert "does not run" in result.output


def test_a_capacity_bounds_the_smallest_working_arena(cli):
    needed = measure(models.SAMPLE.read_bytes()).smallest_arena
    for capacity, status in ((needed, 0), (needed - 1, 1)):
        assert cli("verify", models.SAMPLE, "--against", models.SAMPLE, "--capacity", capacity).exit_code == status


def random_net(numbers):
    """Skips, reshapes, in-place operators and MEANs, which ask for scratch."""
    net = Net()
    rows = [net.input((1, 16 * numbers.randint(1, 6)), "int8")]
    for _ in range(numbers.randint(3, 10)):
        x = numbers.choice(rows[-3:])
        twins = [row for row in rows if net.tensors[row][0] == net.tensors[x][0]]
        match numbers.choice(["dense"] * 5 + ["ADD", "RELU", "RESHAPE", "MEAN"]):
            case "dense":
                rows.append(net.dense(x, 16 * numbers.randint(1, 6)))
            case "ADD":
                rows.append(net.op("ADD", x, numbers.choice(twins)))
            case "MEAN":
                rows.append(net.op("MEAN", x, net.constant([0], "int32"), options=(1,)))
            case op:
                rows.append(net.op(op, x))
    return net.returning(*rows[-2:])


def test_no_written_plan_is_worse_than_the_runtimes(run, tmp_path):
    original, out, smaller_with_scratch = tmp_path / "model.tflite", tmp_path / "out.tflite", 0
    for seed in range(300):
        net = random_net(random.Random(seed))
        original.write_bytes(serialised(net))
        memplan.plan(memplan.load(original)).save(out)
        (before, expected), (after, found) = run(original.read_bytes()), run(out.read_bytes())
        assert found == expected and after <= before, seed
        if any(operator[0] == "MEAN" for operator in net.operators):
            smaller_with_scratch += after < before
        else:
            assert before == layout_of(parse_model(original.read_bytes())).head, seed
    assert smaller_with_scratch


def grown(numbers, nets, net, rows, depth):
    """Adds random operators, branches and loops to `net`, and returns two of its rows."""

    def subgraph(*leading):
        nets.append(new := Net())
        return len(nets) - 1, new, [new.input(*signature) for signature in (*leading, [ROW], [ROW])]

    for _ in range(numbers.randint(1, 5)):
        pair = numbers.choices(rows, k=2)
        match numbers.choice(["dense", "SUB", "TANH", "RESHAPE", *(["IF", "WHILE"] if depth else [])]):
            case "dense":
                rows.append(net.dense(net.dense(pair[0], numbers.randint(1, 48)), ROW[1]))
            case "SUB":
                rows.append(net.op("SUB", *pair))
            case "IF":
                flag = net.op("LESS", net.dense(pair[0], 1), net.dense(pair[1], 1), dtype="bool")
                branches = [subgraph(), subgraph()]
                for _, branch, inputs in branches:
                    branch.returning(*grown(numbers, nets, branch, inputs, depth - 1))
                for called in ([0, 1], [1, 0])[: numbers.randint(1, 2)]:
                    options = [branches[index][0] for index in called]
                    rows += net.add("IF", [flag, *pair], [net.like(row) for row in pair], options)
            case "WHILE":
                (first, cond, _), (second, body, inputs) = subgraph(([1], "int32")), subgraph(([1], "int32"))
                cond.returning(cond.op("LESS", 0, cond.constant([numbers.randint(0, 3)], "int32"), dtype="bool"))
                count = body.op("ADD", 0, body.constant([1], "int32"))
                body.returning(count, *grown(numbers, nets, body, inputs[1:], depth - 1))
                start = [net.constant([0], "int32"), *pair]
                rows += net.add("WHILE", start, [net.like(tensor) for tensor in start], (first, second))[1:]
            case op:
                rows.append(net.op(op, pair[0]))
    return rows[-1], numbers.choice(rows[:-1])


def test_nested_control_flow_at_random(run, tmp_path):
    original, out, smaller = tmp_path / "model.tflite", tmp_path / "out.tflite", 0
    for seed in range(150):
        nets = [main := Net()]
        main.returning(*grown(random.Random(seed), nets, main, [main.input(ROW), main.input(ROW)], 2))
        original.write_bytes(data := serialised(*nets))
        assert memplan.verify(original) == [], seed
        memplan.plan(memplan.load(original), effort=0.05).save(out)
        (before, expected), (after, found) = run(data), run(out.read_bytes())
        assert found == expected and after <= before == layout_of(parse_model(data)).head, seed
        smaller += after < before
    assert smaller > 75


CONTROL = {"IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}  # measured in OWN
NO_KERNEL = {
    ("DEQUANTIZE", "float32"),
    ("NEG", "int8"),
    ("NEG", "int16"),
    ("HARD_SWISH", "int16"),
    ("LESS", "int16"),
    ("DIV", "int16"),
}


def kernels(ops):
    pairs = ((op, dtype) for op in sorted(ops) for dtype in ("float32", "int8", "int16"))
    return [pair for pair in pairs if pair not in NO_KERNEL]


def scratch_of(run, data):
    return run(data)[0] - layout_of(parse_model(data)).head


@pytest.mark.parametrize(("op", "dtype"), kernels(without_scratch() - CONTROL))
def test_a_listed_operator_asks_for_no_scratch(run, op, dtype):
    assert scratch_of(run, serialised(alone(op, dtype))) == 0


def test_scratch_would_be_seen(run):
    assert scratch_of(run, serialised(alone("MEAN", "int8"))) > 0


@pytest.mark.parametrize(
    ("op", "dtype"), kernels(op for op, row in TABLE.items() if row.inplace or row.views or row.shape_only)
)
def test_a_result_may_lie_where_the_table_says(run, op, dtype):
    net, row = alone(op, dtype), TABLE[op]
    (_, operands, (result,), _), graph = net.operators[0], parse_model(data := serialised(net))
    sizes = [tensor.bytes for tensor in graph.tensors.values()]
    for position in [pair[0] for pair in row.inplace + row.views] + list(row.shape_only):
        offsets = [1024 * index for index in range(len(sizes))]
        if row.shape_only or sizes[result] == sizes[operands[position]]:
            offsets[result] = offsets[operands[position]]
        assert run(serialised(net, offsets=offsets))[1] == run(data)[1]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("op", sorted(op for op, row in TABLE.items() if len(row.inplace) == 2))
def test_a_result_may_lie_on_the_larger_operand_of_a_broadcast(run, op, dtype):
    for smaller, order in product([(1,), (8,), (4, 1, 8), (4, 4, 1)], [(0, 1), (1, 0)]):
        net = Net()
        net.input(IMAGE, dtype)
        net.input(smaller, dtype)
        net.returning(net.op(op, *order, shape=IMAGE))
        assert run(serialised(net, offsets=[0, 1024, 0]))[1] == run(serialised(net))[1]


@pytest.mark.parametrize(
    ("name", "head"), [("gather_open", 768), ("open_depth_to_space", 768), ("reshape_minus_one", 256)]
)
def test_a_stored_shape_that_a_kernel_replaces_does_not_change_the_outputs(cli, tmp_path, name, head):
    summary, measured = replanned(cli, FAULTS / f"{name}.tflite", tmp_path)
    assert measured["identical"] and measured["tensors_compared"]
    assert summary["head_bytes"] == measured["planned"]["head_bytes"] == head
    assert summary["runtime_head_bytes"] == measured["original"]["head_bytes"]


@pytest.mark.parametrize("op", RESIZING_OPS)
def test_a_resized_result_has_the_kernels_shape_or_the_model_is_said_not_to_run(run, tmp_path, op):
    original, out, outcomes = tmp_path / "model.tflite", tmp_path / "out.tflite", set()
    for seed in range(40):
        net, shape = resized_between(op, random.Random(seed))
        model = parse_model(data := serialised(net))
        outcomes.add(runs := not support.defects(model))
        if not runs:
            with pytest.raises(RuntimeError, match="failed to allocate"):
                run(data)
            continue
        kept = runtime.Interpreter.from_bytes(data, None, 1 << 20, runtime.InterpreterConfig.kPreserveAllTensors)
        assert tuple(kept.GetTensor(model.operations[1].results[0].tensor, 0)["shape"]) == shape, seed
        original.write_bytes(data)
        memplan.plan(memplan.load(original), keep_inputs=True).save(out)  # so that offsets are written
        head, expected = run(data)
        assert run(out.read_bytes())[1] == expected and head == layout_of(model).head, seed
    assert True in outcomes


def test_against_compares_an_output_that_its_kernel_resizes(cli, tmp_path):
    net = Net()
    net.returning(net.op("GATHER", net.input((4, 16)), net.constant([3, 1], "int32"), shape=(-1, 16)))
    (original := tmp_path / "model.tflite").write_bytes(serialised(net))
    assert "Do not rely on the `bytes` field of the output" in cli("plan", original).stdout
    assert replanned(cli, original, tmp_path)[1]["tensors_compared"] == 1


def test_compressed_models_give_the_same_outputs_in_a_new_order_with_alternate_memory(run, tmp_path):
    original, out, smaller = tmp_path / "model.tflite", tmp_path / "out.tflite", 0
    trees = [serialised(models.compressed_tree(random.Random(seed))) for seed in range(60)]
    for data in [(FAULTS / "compressed_branches.tflite").read_bytes(), *trees]:
        original.write_bytes(data)
        memplan.plan(memplan.load(original), reorder=True, effort=0.05).save(out)
        before, expected = run(data)
        for size in (0, 256, 32768):
            head, found = run(out.read_bytes(), alt_decompression_memory_size=size)
            assert found == expected
        assert run(out.read_bytes())[0] == layout_of(parse_model(out.read_bytes())).head <= before
        smaller += head < before and memplan.load(out).tasks != memplan.load(original).tasks
    assert smaller > 10


def test_against_tries_alternate_decompression_memory(cli, tmp_path):
    net, rng = Net(), random.Random(0)
    x = net.input((16, 8), "int8")
    net.returning(*(net.op("FULLY_CONNECTED", x, models.decoded(net, (8, 8), rng), -1) for _ in range(2)))
    (original := tmp_path / "model.tflite").write_bytes(serialised(net))
    assert replanned(cli, original, tmp_path)[1]["alternate_memory"]["identical"]
    net.operators = [net.operators[position] for position in (0, 2, 1, 3)]
    (bad := tmp_path / "bad.tflite").write_bytes(serialised(net))
    result = cli("verify", bad, "--against", original)
    assert result.exit_code == 1 and "with alternate decompression memory, output 0 differs" in result.stdout
    assert "memory could not be tried" in cli("verify", original, "--against", bad).stdout


def test_against_finds_a_wrong_tensor_behind_right_outputs(cli, tmp_path):
    net = Net()
    x = net.input(ROW)
    lost, over = net.op("NEG", x), net.op("ABS", x)
    net.returning(net.op("ZEROS_LIKE", net.op("ADD", lost, over, name="sum")))
    (original := tmp_path / "model.tflite").write_bytes(serialised(net))
    (bad := tmp_path / "bad.tflite").write_bytes(serialised(net, offsets=[0, 64, 64, 128, 192]))
    result = json.loads(cli("verify", bad, "--against", original, "--json").stdout)
    assert not result["interpreter"]["identical"]
    assert result["faults"][-1]["message"] == "the first tensor to differ is 'sum', from ADD#2, in run 1"


def test_against_says_which_tensors_it_could_not_compare(cli, tmp_path):
    one, other = tmp_path / "one.tflite", tmp_path / "other.tflite"
    for path, count in ((one, 2), (other, 4)):
        net = Net()
        x = net.input(ROW)
        for _ in range(count):
            x = net.op("NEG", x)
        path.write_bytes(serialised(net.returning(x)))
    result = cli("verify", one, "--against", other)
    assert result.exit_code == 0 and "were not compared: the two files do not have the same tensors" in result.stdout
    main = Net()
    chosen = main.op("IF", main.constant([True], "bool"), main.input(ROW), shape=ROW, dtype="float32", options=(1, 2))
    one.write_bytes(serialised(main.returning(chosen), models.branch(), models.branch()))
    measured = replanned(cli, one, tmp_path)[1]
    assert (measured["tensors_compared"], measured["tensors_left_out"]) == (2, ["s2.t2", "s2.t3"])


def test_the_operators_with_no_kernel_are_those_that_the_runtime_does_not_find(capfd):
    for op in set(builtin_names().values()) - set(kernel_types()):
        with pytest.raises(RuntimeError):
            runtime.Interpreter.from_bytes(serialised(alone(op, "float32")), arena_size=1 << 16)
        assert "Didn't find op" in capfd.readouterr().err, op


# `alone` cannot build these, or their kernels take further types only with other operands and results.
NOT_BUILT = {"BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND", "CUMSUM", "MIRROR_PAD", "TRANSPOSE_CONV", "PRELU", "QUANTIZE"}


def runs_in_a_child(data):
    """Some kernels abort on a type that they do not know."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        faulthandler.disable()
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 16)
        for index in range(len(parse_model(data).subgraphs[0].inputs)):
            details = interpreter.get_input_details(index)
            interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
        status = interpreter.invoke()
    finally:
        os._exit(status)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("op", sorted({op for op, types in kernel_types().items() if types} - NOT_BUILT))
def test_a_kernel_takes_the_types_that_the_table_lists(op):
    for dtype in ("float32", "int8", "int16", "int32", "int64", "uint8", "bool"):
        model = parse_model(data := serialised(alone(op, dtype)))
        assert runs_in_a_child(data) == (not support.missing_kernels(model) and not support.defects(model)), dtype


def test_the_operator_codes_are_the_schemas():
    assert {code: getattr(schema.BuiltinOperator, name) for code, name in builtin_names().items()} == {
        code: code for code in builtin_names()
    }


def test_another_model_is_not_taken_for_an_unsafe_plan(cli, tmp_path):
    net = Net()
    (other := tmp_path / "other.tflite").write_bytes(serialised(net.returning(net.op("NEG", net.input(ROW)))))
    result = cli("verify", models.SAMPLE, "--against", other)
    assert result.exit_code == 1 and "is a different model from" in result.stdout and "unsafe" not in result.stdout
