import csv
import os
import random
import signal
from itertools import combinations

import numpy as np
import pytest

import memplan
from exact import Row, is_valid, lowest_by_enumeration, tight_rows
from generators import mirrored, scattered, tiling, training
from memplan.solve import packing
from places import CORPUS, needs_corpus

# Its peak is 7, but it needs 8.
UNREACHABLE = [(0, 1, 2), (0, 1, 3), (0, 3, 2), (1, 2, 4), (1, 4, 1), (2, 3, 1), (2, 5, 3), (3, 4, 3), (4, 5, 4)]


def pack_rows(rows, **options):
    return memplan.pack(*zip(*(row[:3] for row in rows), strict=True), **options)


def assert_disjoint(instance, offsets):
    _, lower, upper, size = instance
    for step in np.unique(lower):
        live = np.flatnonzero((lower <= step) & (step < upper))
        live = live[np.argsort(offsets[live])]
        assert (offsets[live][1:] >= (offsets + size)[live][:-1]).all()


def test_tiny_problems_equal_enumeration():
    rng = random.Random(1)
    for _ in range(150):
        rows = [Row(at := rng.randrange(5), at + rng.randint(1, 3), rng.randint(1, 7)) for _ in range(6)]
        packed = pack_rows(rows)
        assert is_valid(rows, packed.offsets.tolist())
        assert (packed.height, packed.optimal) == (lowest_by_enumeration(rows), True)


@pytest.mark.parametrize(
    "instance", [tiling(200, 0), mirrored(tiling(300, 1)), training(150, 0), scattered(1500, 0, 30)]
)
def test_generated_problems_reach_the_floor(instance):
    packed = memplan.pack(*instance[1:])
    assert_disjoint(instance, packed.offsets)
    assert packed.optimal


def test_windows_lower_a_problem_too_large_to_search_whole():
    instance = scattered(6000, 0, 40)
    first, repaired = (memplan.pack(*instance[1:], effort=effort) for effort in (0, 0.1))
    assert_disjoint(instance, repaired.offsets)
    assert repaired.height - repaired.lower_bound < (first.height - first.lower_bound) / 4


def test_a_window_raises_the_floor_of_a_large_problem():
    tail = [(step, step + 2, 1) for step in range(4, 6000)]
    packed = pack_rows([(lower, upper, 10 * size) for lower, upper, size in UNREACHABLE] + tail, effort=0.1)
    assert (packed.height, packed.lower_bound) == (80, 80)


def test_pins_and_alignment_hold_in_large_problems():
    instance = scattered(5000, 3, 20)
    rng = np.random.default_rng(0)
    alignment = rng.choice([1, 64, 4096], 5000)
    loose = memplan.pack(*instance[1:], alignment=alignment, effort=0)
    pinned = np.where(rng.random(5000) < 0.1, loose.offsets, -1)
    packed = memplan.pack(*instance[1:], alignment=alignment, pinned=pinned, effort=0.05)
    assert_disjoint(instance, packed.offsets)
    assert not (packed.offsets % alignment).any()
    assert (packed.offsets == pinned)[pinned >= 0].all()


def gapped_csv(seed):
    rng, cells = random.Random(seed), {}
    lines = ["id,lower,upper,size,gaps"]
    for name, (lower, upper, size, *_) in enumerate(tight_rows(seed)):
        used = {step: range(size) for step in range(lower, upper + 1)}
        step, begin = rng.randint(lower, upper), rng.randrange(size)
        used[step] = range(begin, rng.randint(begin, size))
        lines.append(f"{name},{lower},{upper + 1},{size},{step}-{step + 1}@{used[step].start}:{used[step].stop}")
        cells[str(name)] = [(step, byte) for step, span in used.items() for byte in span]
    return "\n".join(lines), cells


def test_buffers_with_gaps_interlock_but_never_meet(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "close_gap", lambda intervals, best, budget: best)
    gains = 0
    for seed in range(40):
        text, cells = gapped_csv(seed)
        assert cli("plan", "-", "--effort", "0.002", "-o", tmp_path / "out.csv", stdin=text).exit_code == 0
        rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
        taken = [{(step, byte + int(row["offset"])) for step, byte in cells[row["id"]]} for row in rows]
        assert not any(one & other for one, other in combinations(taken, 2)), seed
        plan = memplan.plan(memplan.load(tmp_path / "out.csv"))
        whole = pack_rows([(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows])
        gains += plan.summary.arena_bytes < whole.height
    assert gains > 30


def test_cp_sat_closes_a_small_problem_with_gaps(tmp_path):
    rows = "".join(f"b{i},{lower},{upper},{size},\n" for i, (lower, upper, size) in enumerate(UNREACHABLE))
    (tmp_path / "in.csv").write_text(f"id,lower,upper,size,gaps\n{rows}idle,4,9,1,5-7\n")
    summary = memplan.plan(memplan.load(tmp_path / "in.csv"), effort=0.05).summary
    assert (summary.arena_bytes, summary.optimal) == (8, True)


def test_the_three_answers_to_a_capacity():
    assert pack_rows(UNREACHABLE, capacity=8).status == "fits"
    assert pack_rows(UNREACHABLE, capacity=7, effort=0).status == "unknown"
    spare = [(7 + step, 9 + step, 1) for step in range(30)]
    refused = pack_rows(spare + UNREACHABLE, capacity=7)
    assert (refused.status, refused.height) == ("infeasible", 8)
    assert min(refused.proof) >= len(spare)
    assert pack_rows([(0, 2, 1), (0, 2, 9), (1, 3, 8), (1, 2, 1)], capacity="16").proof == (1, 2)


def test_the_search_stops_at_the_first_fit():
    instance = tiling(300, 0)
    assert 1024 < memplan.pack(*instance[1:], capacity=2048).height <= 2048


def test_threads_do_not_change_the_result():
    for instance in (tiling(1000, 1), scattered(8000, 1)):
        results = [memplan.pack(*instance[1:], effort=0.03, threads=threads) for threads in (1, 2, 5)]
        assert not results[0].optimal
        assert all(np.array_equal(result.offsets, results[0].offsets) for result in results)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_returns_the_best_packing_so_far(interruptible):
    instance = tiling(2000, 0)
    seen = []

    def interrupt(height, floor):
        if not seen:
            signal.raise_signal(signal.SIGINT)
        seen.append((height, floor))

    packed = memplan.pack(*instance[1:], effort=5, progress=interrupt)
    assert packed.cut_short
    assert (packed.height, packed.lower_bound) == seen[-1]
    assert_disjoint(instance, packed.offsets)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_time_limit_marks_only_an_unfinished_search():
    assert memplan.pack(*tiling(2000, 0)[1:], effort=5, time_limit=0).cut_short
    assert not memplan.pack([0], [1], [4], time_limit=0).cut_short


def test_sizes_up_to_2_to_the_62_in_total():
    unit = (2**62 - 100) // 23
    rows = [(lower, upper, size * unit + (size == 1)) for lower, upper, size in UNREACHABLE]
    packed = pack_rows(rows, effort=0.05)
    assert is_valid([Row(*row) for row in rows], packed.offsets.tolist())
    assert 7 * unit < packed.lower_bound <= packed.height <= 8 * unit + 2
    assert memplan.pack([-(2**62), 0], [2**62, 1], [2**62 - 1, 1]).height == 2**62
    with pytest.raises(memplan.InputError, match=r"2\^62"):
        memplan.pack([0, 1], [1, 2], [2**62, 1])


def test_no_buffers_and_empty_buffers():
    assert memplan.pack([], [], []).height == 0
    assert memplan.pack([0, 0], [1, 1], [0, 0]).offsets.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([0], [0], [1]), {}, "is empty"),
        (([0], [1], [-1]), {}, r"size\[0\] is -1"),
        (([0], [1], [1.5]), {}, "whole number"),
        (([0], [1], [float("nan")]), {}, "whole number"),
        (([0], [1], [2**70]), {}, "whole numbers"),
        (([0, 1], [1], [1]), {}, "has 2 values"),
        (([0], [1], [1]), {"threads": 0}, "threads"),
        (([0], [1], [1]), {"effort": -1}, "effort"),
        (([0], [1], [1]), {"capacity": "lots"}, "not a size"),
        (([0], [1], [1]), {"pinned": [3], "alignment": 2}, "not a multiple"),
        (([0, 0], [1, 1], [2, 2]), {"pinned": [0, 1]}, "collide"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.pack(*arguments, **options)


@needs_corpus
@pytest.mark.parametrize(
    "pattern", ["intervals/hard/[!DJ]*", "intervals/large/*", "intervals/models/*", "*/*.intervals"]
)
def test_corpus_instances_reach_the_floor(pattern):
    paths = sorted(CORPUS.glob(f"{pattern}.csv"))
    assert paths
    for path in paths:
        lower, upper, size = np.loadtxt(path, np.int64, delimiter=",", skiprows=1, usecols=(1, 2, 3), unpack=True)
        assert memplan.pack(lower, upper, size).optimal, path.name
