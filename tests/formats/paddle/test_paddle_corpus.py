"""Programs that Paddle saved, against figures that were measured through Paddle."""

import csv
from dataclasses import replace

import pytest

import memplan
from memplan.formats.files import read_origin
from memplan.formats.operators import operator_table
from memplan.formats.paddle import lowering, pir, program_desc
from memplan.formats.paddle.program import OPEN
from memplan.model.source import Bindings
from places import CORPUS, needs_corpus

pytestmark = needs_corpus
FOLDER = CORPUS / "paddle"
ROWS = list(csv.DictReader((FOLDER / "index.csv").read_text().splitlines())) if FOLDER.is_dir() else []
each_model = pytest.mark.parametrize("row", ROWS, ids=[row["name"] for row in ROWS])


def load(row):
    return memplan.load(FOLDER / row["file"], dims={"batch": 1} if "dynbatch" in row["name"] else None)


def peak_live(graph):
    placed = {r.id: r.bytes for r in graph.registers if not (r.external or r.persistable or r.view_of)}
    roots = {register.id: register.view_of or register.id for register in graph.registers}
    uses = {name: [] for name in placed}
    for rank, task in enumerate(graph.tasks):
        for name in task.reads + task.writes + task.updates:
            uses.get(roots[name], []).append(rank)
    spans = [(0 if name in graph.inputs else ranks[0], ranks[-1], placed[name]) for name, ranks in uses.items()]
    return max(sum(size for first, last, size in spans if first <= rank <= last) for rank in range(len(graph.tasks)))


@each_model
def test_shared_bytes_are_within_peak_live_and_in_place_counts_are_paddles(row):
    graph = load(row)
    summary = memplan.plan(graph, inplace=False, align=1, effort=0.05).summary
    assert summary.shared_bytes <= int(row["peak_live_bytes_without_state_outputs"])
    assert summary.external_bytes == int(row["parameter_bytes"])
    assert summary.arena_bytes - summary.shared_bytes == int(row["other_persistable_bytes"])
    if row["inplace_pass_rewrites"]:
        placements = memplan.plan(graph, effort=0).placements.values()
        assert sum(placement.overwrites is not None for placement in placements) == int(row["inplace_pass_rewrites"])


@each_model
def test_shape_only_reads_explain_every_difference(row, monkeypatch):
    table = {name: entry._replace(shape_only=()) for name, entry in operator_table("memplan.formats.paddle").items()}
    monkeypatch.setattr(lowering, "operator_table", lambda _: table)
    expected = int(row["peak_live_bytes_without_state_outputs"])
    if row["name"] == "control_flow_infer":
        # The index counts a loop's operands and results apart; here the results are views of the carried values.
        assert memplan.plan(load(row), inplace=False).summary.shared_bytes == expected - 8
    else:
        assert peak_live(load(row)) == expected


@pytest.mark.parametrize("row", [r for r in ROWS if "control" not in r["name"] and "dyn" not in r["name"]])
def test_rules_find_each_saved_shape_once_it_is_hidden(row):
    reader = program_desc if row["file"].endswith(".pdmodel") else pir
    program = reader.read_program(read_origin(FOLDER / row["file"]).data)

    def hidden(op, slot):
        is_ruled = op.name not in ("full", "full_int_array") and op.role != "optimizer"
        is_statistic = op.name.startswith("batch_norm") and slot is not op.results[0]
        return tuple(
            replace(value, shape=(OPEN,) * len(value.shape)) if is_ruled and not is_statistic else value
            for value in slot
        )

    ops = [replace(op, results=[hidden(op, slot) for slot in op.results]) for op in program.main.ops]
    inferred = lowering.lower(program._replace(main=program.main._replace(ops=ops)), Bindings())
    assert inferred.registers == load(row).registers


@pytest.mark.parametrize("name", ["resnet18", "transformer"])
def test_an_open_batch_of_1_is_the_fixed_program(name):
    fixed = memplan.load(FOLDER / f"{name}_infer.json")
    bound = memplan.load(FOLDER / f"{name}_dynbatch_infer.json", dims={"batch": 1})
    assert [register.shape for register in bound.registers] == [register.shape for register in fixed.registers]


def test_the_table_allows_no_pair_that_paddle_does_not_declare():
    rows = csv.DictReader((FOLDER / "op_table.csv").read_text().splitlines())
    declared = {row["op"].removeprefix("pd_op."): f"{row['inplace']} {row['view']}".split() for row in rows}
    for name, entry in operator_table("memplan.formats.paddle").items():
        pairs = {f"{operand}>{result}" for operand, result in entry.views + entry.inplace + entry.stores}
        assert name == "xshape_grad" or pairs <= set(declared.get(name.removesuffix("_") + "_", ())), name
