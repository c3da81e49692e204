"""With parts of a register, each byte is counted once in every report."""

import json

import pytest

import memplan
from memplan.analysis.compare.outline import outline_of
from memplan.analysis.strategies import compare_strategies
from memplan.formats.csv.export import write_csv
from memplan.gate.baseline import parse_baseline, write_baseline
from memplan.model.source import Bindings
from mixed_seeds import mixed_plan
from part_graphs import concatenation, strips


def test_the_peak_counts_only_the_rows_that_are_still_needed():
    peak = memplan.explain(strips()).peaks["default"]
    assert (peak.live_bytes, peak.data_bytes, peak.fragmentation_bytes) == (5248, 5248, 0)
    assert {entry.id: entry.bytes for entry in peak.live} == {"image": 2048, "in1": 1152, "out0": 1024, "out1": 1024}
    assert peak.live[0].why.startswith("partly in use")


@pytest.mark.parametrize("options", [{"inplace": False}, {"mode": "blocks"}])
def test_a_plan_without_parts_shows_whole_registers(options):
    peak = memplan.explain(strips(), **options).peaks["default"]
    assert {entry.bytes for entry in peak.live} <= {4096, 1152, 1024}


def test_a_register_names_its_whole_and_its_parts(cli, tmp_path):
    (path := tmp_path / "strips.json").write_text(json.dumps(strips()))
    assert "image at byte 1,920" in cli("explain", path, "--register", "in2").output
    assert "out0 at byte 0, out1 at byte 1,024" in cli("explain", path, "--register", "result").output


def test_diff_names_a_register_that_is_no_longer_a_part():
    graph = memplan.load(concatenation())
    changes = memplan.diff(memplan.plan(graph), memplan.plan(graph, inplace=False)).changes
    assert {(change.register, change.kind) for change in changes} == {("a", "unshared"), ("b", "unshared")}


def test_mixed_plans_add_up_and_survive_export_and_a_baseline(tmp_path):
    with_parts = 0
    for seed in (*range(200, 300), 378, 1920):  # in the last two, a slice may also overlap its source
        _, plan = mixed_plan(seed, copies=True)
        if plan.graph.exclusive_chains or len(plan.memories) > 1:
            continue
        with_parts += any("onto themselves" in assumption for assumption in plan.assumptions)
        [peak] = memplan.explain(plan).peaks.values()
        assert peak.data_bytes + peak.padding_bytes == peak.live_bytes <= peak.arena_bytes, seed
        assert plan.options.across_chains or compare_strategies(plan).live_floor <= peak.arena_bytes, seed
        (path := tmp_path / "plan.csv").write_bytes(write_csv(plan))
        assert memplan.verify(path) == [], seed
        comparison = memplan.diff(parse_baseline(write_baseline(outline_of(plan), Bindings(), None)).plan, plan)
        assert comparison.same and comparison.memories[0].old_live_bytes == comparison.memories[0].new_live_bytes, seed
    assert with_parts > 10
