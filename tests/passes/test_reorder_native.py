"""The native search for an order checks its tables, and its answers hold for any that it accepts."""

import math
import random

import pytest

from memplan import _native
from memplan.util.bulk import ints

GOOD = {
    "tasks": 3,
    "floors": [0],
    "edges": [[0, 1]],
    "buffers": [[8, 0, 0], [8, 0, 1], [4, 0, -1]],
    "uses": [[0, 0], [0, 1], [2, 2]],
    "savings": [[1, 0, 8, 0]],
    "extras": [[2, 0, 1]],
    "effort": 1.0,
}


def reorder(keep_going=lambda *_: True, **changes):
    arguments = {key: ints(value) if isinstance(value, list) else value for key, value in (GOOD | changes).items()}
    return [array.tolist() for array in _native.reorder(keep_going=keep_going, **arguments)]


def test_the_good_tables():
    assert reorder() == [[2, 0, 1], [13], [8]]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"tasks": -1}, "number of tasks"),
        ({"effort": -1.0}, "effort"),
        ({"effort": math.nan}, "effort"),
        ({"floors": []}, "region is out of range"),
        ({"floors": [-1]}, "negative"),
        ({"edges": [0]}, "middle of a row"),
        ({"edges": [1, 0]}, "backwards"),
        ({"edges": [1, 1]}, "backwards"),
        ({"edges": [0, 3]}, "out of range"),
        ({"edges": [-1, 1]}, "out of range"),
        ({"buffers": [8, 0]}, "middle of a row"),
        ({"buffers": [-8, 0, 0]}, "negative"),
        ({"buffers": [[1 << 59, 0, 0]] * 3}, "too many"),
        ({"buffers": [8, 0, 3]}, "writer is out of range"),
        ({"uses": [3, 0]}, "use is out of range"),
        ({"uses": [0, 1 << 32]}, "use is out of range"),
        ({"uses": [[0, 1], [0, 1]]}, "not rising"),
        ({"uses": [1, 0]}, "before it is written"),
        ({"savings": [1, 3, 8, 0]}, "saving is out of range"),
        ({"savings": [2, 0, 4, 0]}, "written result"),
        ({"savings": [1, 0, 9, 0]}, "is more than"),
        ({"savings": [1, 2, 4, 0]}, "not used by its writer"),
        ({"extras": [3, 0, 1]}, "extra is out of range"),
        ({"extras": [[2, 0, 1], [2, 0, 1]]}, "not rising"),
        ({"extras": [2, 0, -(1 << 63)]}, "too many"),
        ({"extras": [2, 0, (1 << 63) - 1]}, "too many"),
    ],
)
def test_bad_tables_are_refused(changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        reorder(**changes)


def test_an_exception_in_the_callback_comes_through():
    with pytest.raises(ZeroDivisionError):
        reorder(keep_going=lambda *_: 1 / 0)


def random_tables(seed):
    """They need not make sense: edges are drawn apart from uses, so a buffer can be read before it is written."""
    rng = random.Random(seed)
    tasks, regions = rng.choice([1, 5, 30, 90]), rng.randint(1, 3)
    buffers = [[rng.randrange(1 << rng.choice([4, 50])), rng.randrange(regions), at - 1] for at in range(tasks)]
    uses = sorted({(at, rng.randrange(at, tasks)) for at in rng.choices(range(tasks), k=2 * tasks)})
    fitting = [(user + 1, at) for at, user in uses if user + 1 < tasks and buffers[at][1] == buffers[user + 1][1]]
    return {
        "tasks": tasks,
        "floors": [0] * regions,
        "edges": [[rng.randrange(at), at] for at in rng.choices(range(tasks), k=tasks) if at],
        "buffers": buffers,
        "uses": uses,
        "savings": [[*pair, min(buffers[at][0] for at in pair), rng.randrange(2)] for pair in fitting],
        "extras": [[at, rng.randrange(regions), rng.randint(-9, 9)] for at in range(0, tasks, 4)],
        "effort": 0.01,
    }


def test_any_accepted_tables_give_an_order_that_keeps_the_edges_and_is_no_worse():
    for seed in range(60):
        tables = random_tables(seed)
        order, before, after = reorder(**tables)
        assert sorted(order) == list(range(tables["tasks"]))
        assert all(order.index(earlier) < order.index(later) for earlier, later in tables["edges"])
        assert sum(after) <= sum(before)
