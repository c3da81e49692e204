import json
import random

import pytest

import memplan
from memplan.analysis.neighbours import neighbours
from memplan.analysis.peaks import Curve, next_peak, peak_of
from memplan.analysis.strategies import compare_strategies, greedy_offsets
from memplan.lifetimes.timeline import timeline_of
from memplan.model.registry import EXECUTIONS
from memplan.solve.problem import plain_intervals
from memplan.util.bulk import ints
from places import CASES, SAMPLES
from random_graphs import random_graph
from report_cases import AWKWARD_NAMES, awkward_graph, line_of_tasks, saved

TRAINING = (SAMPLES / "training_step.json", "--dim", "batch=32")


def explained(cli, *arguments):
    return json.loads(cli("explain", *arguments, "--json").stdout)


def test_it_names_the_peak_who_needs_it_and_the_next_peak(cli, tmp_path):
    result = cli("explain", saved(tmp_path, line_of_tasks([100, 500, 10, 10, 300, 20])))
    assert result.exit_code == 0
    answer, _, *lines = result.stdout.splitlines()
    assert answer.endswith("graph.json needs an arena of 600 B.")
    assert lines[0] == "The peak is at t1 (position 1), with 600 B in 2 registers:"
    assert lines[1] == "  500 B  83.3%  r1  written here, needed until t2 (position 2)"
    assert "used here, for the last time" in lines[2]
    assert lines[-1] == "The next peak is 320 B, at t5 (position 5), so lowering this one alone saves at most 280 B."


@pytest.mark.parametrize(
    ("curve", "expected"), [([1, 5, 5, 2], None), ([5, 1, 5], (2, 5)), ([3, 2, 9, 8, 1, 2], (0, 3)), ([0], None)]
)
def test_a_shoulder_is_not_a_second_peak(curve, expected):
    changes = dict(enumerate(map(int.__sub__, curve, [0, *curve])))
    assert next_peak(Curve(changes, len(curve)), curve.index(max(curve)), range(len(curve))) == expected


@pytest.mark.parametrize(("sizes", "height"), [([50] * 6, 100), ([60, 50, 49, 48, 47], 99)])
def test_a_plateau_of_other_registers_is_a_second_peak(cli, tmp_path, sizes, height):
    memory = explained(cli, saved(tmp_path, line_of_tasks(sizes)))["memories"]["default"]
    assert memory["next_peak"] == {"task": "t2", "live_bytes": height}


def test_padding_and_fragmentation_are_told_apart(cli, tmp_path):
    padded = explained(cli, saved(tmp_path, line_of_tasks([100, 10], alignment=64)))["memories"]["default"]
    assert (padded["data_bytes"], padded["padding_bytes"], padded["fragmentation_bytes"]) == (110, 82, 0)
    holed = explained(cli, CASES / "peak_live_is_not_reachable.csv")["memories"]["default"]
    assert (holed["data_bytes"], holed["padding_bytes"], holed["fragmentation_bytes"]) == (7, 0, 1)


def test_room_for_another_chain_is_not_called_fragmentation(cli, tmp_path):
    graph = line_of_tasks([100, 30])
    graph["tasks"][1].update(reads=[], chain_id=1)
    memory = explained(cli, saved(tmp_path, graph))["memories"]["default"]
    assert (memory["data_bytes"], memory["other_chains_bytes"], memory["fragmentation_bytes"]) == (100, 30, 0)


@pytest.mark.parametrize("seed", range(60))
def test_the_timeline_agrees_with_the_planner(seed):
    graph = memplan.load(random_graph(seed, EXECUTIONS[seed % 3]))
    plan = memplan.plan(graph, effort=0, keep_inputs=seed % 4 == 0)
    timeline = timeline_of(plan)
    peaks = [peak_of(timeline, memory) for memory in plan.memories]
    for peak in peaks:
        shares = (peak.data, peak.padding, peak.other_chains, peak.fragmentation)
        assert min(shares) >= 0
        assert sum(shares) == plan.memories[peak.memory].bytes
    if not plan.graph.exclusive_chains:
        assert all(peak.data + peak.padding == peak.bytes for peak in peaks)
        assert sum(peak.bytes + peak.other_chains for peak in peaks) == compare_strategies(plan).live_floor


def test_a_frameworks_placement_never_has_more_live_than_its_arena():
    plan = memplan.load_plan(SAMPLES / "oneflow" / "lenet_train.plan.pb.gz")
    timeline = timeline_of(plan)
    for memory in plan.memories:
        peak = peak_of(timeline, memory)
        assert 0 < peak.bytes == peak.data + peak.padding <= plan.memories[memory].bytes


def test_neighbours_are_the_nearest_holders_of_each_byte(tmp_path):
    rows = ["hidden,0,1,4,0", "older,0,1,4,4", "low,1,2,4,0", "it,2,3,8,0", "beside,2,4,4,8", "next,3,4,2,6"]
    (tmp_path / "pins.csv").write_text("\n".join(["id,lower,upper,size,offset", *rows]))
    timeline = timeline_of(memplan.plan(memplan.load(tmp_path / "pins.csv")))
    found = neighbours(timeline, timeline.spans["it"])
    assert [[span.register.id for span in spans] for spans in found] == [["low", "older"], ["next"]]


def test_greedy_offsets_match_a_byte_by_byte_search():
    rng = random.Random(0)
    for _ in range(50):
        rows = [(start := rng.randrange(8), start + rng.randint(1, 4), rng.randint(1, 9)) for _ in range(12)]
        taken = set()
        for lower, upper, size in sorted(rows, key=lambda row: -row[2]):
            boxes = ({(t, b) for t in range(lower, upper) for b in range(at, at + size)} for at in range(200))
            taken |= next(box for box in boxes if not box & taken)
        assert greedy_offsets(plain_intervals(*map(ints, zip(*rows, strict=True)))) == max(b for _, b in taken) + 1


def test_one_registers_story(cli):
    text = cli("explain", *TRAINING, "--register", "a").stdout
    facts = {line[:19].strip(): line[19:].strip() for line in text.splitlines()[1:]}
    assert facts["shape"] == "float32[32, 128]"
    assert facts["written by"] == "relu (position 1)"
    assert facts["in place on"] == facts["takes bytes from"] == "h"
    assert explained(cli, *TRAINING, "--register", "a")["register"]["readers"] == ["fc2", "fc2_grad", "relu_grad"]


def test_an_unknown_register_gets_a_suggestion(cli):
    result = cli("explain", *TRAINING, "--register", "logit")
    assert result.exit_code == 2
    assert "there is no register 'logit'; did you mean 'logits'?" in result.stderr


def test_a_missed_capacity_is_a_no(cli):
    result = cli("explain", *TRAINING, "--capacity", "900KiB")
    assert result.exit_code == 1
    assert "The live registers exceed the capacity at 1 task." in result.stdout
    assert cli("explain", *TRAINING, "--capacity", "1MiB").exit_code == 0


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    path = saved(tmp_path, awkward_graph())
    lines = cli("plan", path, "--capacity", 1, "--show", "details", "--show", "registers").stdout.split("\n")
    for name in AWKWARD_NAMES:
        lines += cli("explain", path, "--register", name).stdout.split("\n")
    assert any("\\x1b[2J" in line for line in lines)
    assert all(line.isprintable() and len(line) < 400 for line in lines)


@pytest.mark.parametrize("heights", [[0], [0, 0, 3, 3, 1], [5, 2, 2, 5, 0, 0]])
def test_a_curve_is_the_list_of_its_heights(heights):
    curve = Curve(dict(enumerate(map(int.__sub__, [*heights, 0], [0, *heights]))), len(heights))
    assert list(curve) == [curve[step] for step in range(len(curve))] == heights
    assert (curve[1:], curve[-1]) == (heights[1:], heights[-1])
    assert curve.highest(0, len(curve)) == (heights.index(max(heights)), max(heights))
