"""How much of a memory's excess each of its pools is to give up."""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.passes.recompute.pools import Pool
from memplan.passes.recompute.search import cheapest_runs, given_runs
from memplan.solve.budget import Budget

_LEVELS = 12  # of each pool's peak, at which its price is asked
_MOST_CHOICES = 2000


class _Choice(NamedTuple):
    saved: int
    cost: float
    peaks: tuple[int, ...]  # by pool


def peaks_to_save(pools: Sequence[Pool], excess: int, budget: Budget) -> tuple[int, ...]:
    """The peaks that together save `excess` bytes most cheaply, or else the lowest."""
    choices = [_Choice(0, 0, ())]
    for pool in pools:
        offers = _offers(pool, excess, budget.share(1 / _LEVELS))
        joined = [
            _Choice(min(choice.saved + offer.saved, excess), choice.cost + offer.cost, choice.peaks + offer.peaks)
            for choice in choices
            for offer in offers
        ]
        choices = []
        for choice in sorted(joined, key=lambda choice: (-choice.saved, choice.cost)):
            if not choices or choice.cost < choices[-1].cost:
                choices.append(choice)
        choices = choices[:: 1 + len(choices) // _MOST_CHOICES]
    return choices[0].peaks


def _offers(pool: Pool, excess: int, budget: Budget) -> list[_Choice]:
    given = schedule = given_runs(pool.problem, budget)
    lowest = max(given.peak - excess, pool.problem.floor)
    step = -(-(given.peak - lowest) // _LEVELS)
    offers = [_Choice(0, 0, (given.peak,))]
    while schedule.peak > lowest:
        wanted = max(schedule.peak - step, lowest)
        schedule = cheapest_runs(pool.problem, schedule, wanted, budget)
        offers.append(_Choice(given.peak - schedule.peak, schedule.cost * pool.cost_unit, (schedule.peak,)))
        if schedule.peak > wanted:
            break
    return offers
