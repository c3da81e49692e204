"""Each claim of "optimal" or "cannot fit" that the native search makes, held against CP-SAT.

MEMPLAN_CLAIM_SEEDS sets how many problems are tried.
"""

import os

import pytest

import memplan
from exact import fits, is_valid, tight_rows
from memplan.solve import packing

SEEDS = int(os.environ.get("MEMPLAN_CLAIM_SEEDS", "400"))


@pytest.fixture(autouse=True)
def native_alone(monkeypatch):
    monkeypatch.setattr(packing, "close_gap", lambda intervals, best, budget: best)


def packed(rows, **options):
    lower, upper, size, alignment, pinned = zip(*rows, strict=True)
    return memplan.pack(lower, upper, size, alignment=alignment, pinned=pinned, **options)


def test_optimal_and_cannot_fit_are_true():
    above_peak = 0
    for seed in range(SEEDS):
        rows = tight_rows(seed)
        best = packed(rows, effort=0.2)
        assert is_valid(rows, best.offsets.tolist()), seed
        assert best.height == max(at + row.size for at, row in zip(best.offsets, rows, strict=True))
        assert not fits(rows, best.lower_bound - 1), seed
        if not best.optimal or best.height == sum(row.size for row in rows if row.lower == 0):
            continue
        above_peak += 1
        refused = packed(rows, capacity=best.height - 1, effort=0.2)
        assert refused.status == "infeasible", seed
        assert not fits([rows[index] for index in refused.proof], best.height - 1), seed
        assert packed(rows, capacity=best.height).status == "fits", seed
    assert above_peak > SEEDS // 10
