import random

import pytest
from ortools.sat.python import cp_model

import memplan
from exact import Row, cheapest_blocks, meet
from memplan import _native
from memplan.util.bulk import ints
from places import CORPUS, needs_corpus


def coloured(tmp_path, rows, **options):
    lines = (f"{i},{r.lower},{r.upper},{r.size},{'' if r.pin < 0 else r.pin}\n" for i, r in enumerate(rows))
    (tmp_path / "in.csv").write_text("id,lower,upper,size,offset\n" + "".join(lines))
    return memplan.plan(memplan.load(tmp_path / "in.csv"), mode="blocks", **options)


def random_rows(seed, count, steps):
    rng = random.Random(seed)
    return [Row(at := rng.randrange(steps), at + rng.randint(1, 3), rng.randint(1, 30)) for _ in range(count)]


def greedy_by_size(rows):
    blocks = []
    for row in sorted(rows, key=lambda row: -row.size):
        free = [block for block in blocks if not any(meet(row, other) for other in block)]
        if free:
            free[0].append(row)
        else:
            blocks.append([row])
    return sum(block[0].size for block in blocks)


def test_tiny_problems_equal_enumeration(tmp_path):
    beat_greedy = 0
    for seed in range(200):
        rows = random_rows(seed, 9, 7)
        summary = coloured(tmp_path, rows).summary
        assert (summary.arena_bytes, summary.optimal) == (cheapest_blocks(rows), True), seed
        beat_greedy += summary.arena_bytes < greedy_by_size(rows)
    assert beat_greedy > 5


def test_a_floor_from_the_largest_buffers_never_passes_the_optimum(tmp_path, monkeypatch):
    monkeypatch.setattr("memplan.solve.colouring._FIRST_CHOICES", 4)
    monkeypatch.setattr("memplan.solve.colouring._MOST_CHOICES", 20)
    for seed in range(60):
        rows = random_rows(seed, 9, 7)
        summary = coloured(tmp_path, rows, effort=0.004).summary
        assert summary.lower_bound_bytes <= cheapest_blocks(rows) <= summary.arena_bytes, seed


@pytest.mark.parametrize("effort", [0, 0.05])
def test_never_above_greedy_by_size(tmp_path, effort):
    for seed in range(4):
        rows = random_rows(seed, 300, 60)
        assert coloured(tmp_path, rows, effort=effort).summary.arena_bytes <= greedy_by_size(rows)


@pytest.mark.parametrize("in_order_of_start", [False, True])
def test_first_fit_takes_the_lowest_colour_that_is_free(in_order_of_start):
    for seed in range(20):
        rows, colours = random_rows(seed, 60, 15), []
        if in_order_of_start:
            rows.sort(key=lambda row: row.lower)
        for row in rows:
            taken = {colour for colour, other in zip(colours, rows, strict=False) if meet(row, other)}
            colours.append(min(set(range(len(rows))) - taken))
        first, stop = ints([row.lower for row in rows]), ints([row.upper for row in rows])
        assert _native.first_fit_colours(first, stop).tolist() == colours, seed


def waves(depth, rounds):
    """Two like sizes take turns, as the chunks of an interleaved pipeline do, so their mix keeps changing."""
    rows = []
    for step in range(2 * depth * rounds):
        late = step // depth % 2
        rows.append(Row(step, step + (depth // 2 if late else 5 * depth // 2), 1000 + 10 * late))
    return rows


@pytest.mark.parametrize("depth", [8, 30])
def test_like_sizes_share_one_pool_without_a_search(tmp_path, depth):
    rows = waves(depth, 6)
    deepest = max(sum(other.lower <= row.lower < other.upper for other in rows) for row in rows)
    assert coloured(tmp_path, rows, effort=0).summary.arena_bytes <= 1010 * deepest < greedy_by_size(rows)


def test_others_join_a_pinned_block(tmp_path):
    plan = coloured(tmp_path, [Row(0, 1, 8, pin=4), Row(1, 2, 6), Row(0, 2, 4)])
    assert [plan.placements[name].offset for name in "012"] == [4, 4, 0]


def test_pins_that_no_blocks_can_honour(tmp_path):
    with pytest.raises(memplan.InputError, match="must start at the same offset"):
        coloured(tmp_path, [Row(0, 1, 8, pin=0), Row(1, 2, 8, pin=4)])


def test_a_failure_of_cp_sat_costs_only_its_improvement(tmp_path, monkeypatch):
    problems = (random_rows(seed, 9, 7) for seed in range(200))
    rows = next(r for r in problems if cheapest_blocks(r) < coloured(tmp_path, r, effort=0).summary.arena_bytes)
    monkeypatch.setattr(cp_model.CpSolver, "solve", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="CP-SAT failed"):
        summary = coloured(tmp_path, rows).summary
    assert summary.lower_bound_bytes <= cheapest_blocks(rows) <= summary.arena_bytes <= greedy_by_size(rows)


@needs_corpus
@pytest.mark.parametrize(
    ("name", "ratio"),
    [
        ("lenet_train", 1.02275),
        ("resnet18_train", 1),
        ("resnet50_infer", 1),
        ("resnet50_train", 1.00265),
        ("transformer_train", 1.0001),
        ("unet_infer", 1),
    ],
)
def test_real_chains_get_the_known_optimum_and_a_floor_next_to_it(name, ratio):
    path = CORPUS / "oneflow" / f"{name}.intervals.csv"
    rows = [Row(*map(int, line.split(",")[1:])) for line in path.read_text().splitlines()[1:]]
    columns = [sorted((r.size for r in rows if r.lower <= row.lower < r.upper), reverse=True) for row in rows]
    ranks = range(max(map(len, columns)))
    floor = sum(max(column[rank] for column in columns if rank < len(column)) for rank in ranks)
    summary = memplan.plan(memplan.load(path), mode="blocks").summary
    assert summary.arena_bytes - summary.lower_bound_bytes <= (512 if name == "resnet50_train" else 0)
    assert floor <= summary.arena_bytes <= ratio * floor
