"""`blocks` mode: colour the buffers so that the colours' largest members add up to the fewest bytes.

Greedy by size, or pools of like sizes, give a start. CP-SAT then solves the largest buffers exactly, in ever larger
sets until that is the whole problem or too hard: each set raises the floor, and filled up greedily gives a colouring.
What effort is left goes into solving a few block sizes at a time again.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from memplan import _native
from memplan.solve import cpsat
from memplan.solve.bounds import blocks_needed, depth, live_bytes, sections
from memplan.solve.budget import Budget, Clock
from memplan.solve.problem import Intervals, Solution
from memplan.util.bulk import Ints, indices_by_label, ints

if TYPE_CHECKING:
    from random import Random

_WORK = 5.0  # at effort 1, in CP-SAT's deterministic units
_GAP_FOR_ALL_WORK = 1e-4  # of the height; a gap four times narrower gets half of the work
_LEAST_SHARE = 0.1
_WORK_PER_CHOICE = 2e-5  # for building a model, which CP-SAT does not count
_WORK_PER_BUFFER = 1e-5  # likewise, for the greedy passes around it
_FIRST_CHOICES, _MOST_CHOICES = 600, 20_000
_MOST_FOR_RETRIES = 20_000  # among more buffers, the order of equal sizes hardly matters
_MOST_BANDS = 32
_MOST_CELLS = 4_000_000  # bands times sections
# The LP relaxation is nearly exact, so all that delays it or thins it out is off.
_PARAMETERS = {
    "linearization_level": 2,
    "add_lp_constraints_lazily": False,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
}


class Buffers(NamedTuple):
    first: Ints  # lifetimes are in sections
    stop: Ints
    size: Ints


class Colouring(NamedTuple):
    block: Ints  # for each buffer
    sizes: Ints  # for each block

    @property
    def height(self) -> int:
        return int(self.sizes.sum())

    @property
    def held_in(self) -> Ints:
        """The size of each buffer's block."""
        return self.sizes[self.block]


def first_fit(buffers: Buffers, order: Ints) -> Colouring:
    block = np.empty_like(order)
    block[order] = _native.first_fit_colours(buffers.first[order], buffers.stop[order])
    sizes = np.zeros(int(block.max()) + 1, dtype=np.int64)
    np.maximum.at(sizes, block, buffers.size)
    return Colouring(block, sizes)


def greedy_by_size(buffers: Buffers, floor: int, given: Ints | None = None) -> Colouring:
    """The best of a few ways to order equal sizes. Buffers with a `given` block, not -1, come first, by block."""
    first, stop, size = buffers
    blocks = np.zeros_like(size) if given is None else np.where(given < 0, len(size), given)
    tried = []
    for ties in (np.zeros_like(first), first, -stop, first - stop):
        tried.append(first_fit(buffers, np.lexsort((ties, -size, blocks))))
        if tried[-1].height <= floor or len(size) > _MOST_FOR_RETRIES:
            break
    return min(tried, key=lambda colouring: colouring.height)


def blocks_by_class(buffers: Buffers, held_in: Ints) -> Ints:
    """Blocks, from the largest down, for the buffers with a block size in `held_in`; -1 for those with 0.

    In order of start, first fit needs no more colours than there are intervals live together.
    """
    block, used = np.full_like(held_in, -1), 0
    for size, rows in indices_by_label(-held_in).items():
        if size:
            rows = rows[np.argsort(buffers.first[rows], kind="stable")]
            block[rows] = used + _native.first_fit_colours(buffers.first[rows], buffers.stop[rows])
            used = int(block[rows].max()) + 1
    return block


def cheapest_pools(buffers: Buffers, sizes: Ints) -> tuple[int, Ints]:
    """Buffers of like size draw on one pool of equal blocks, and the sizes are parted where that costs least.

    Greedy by size strews the larger of two like sizes over its blocks, and leaves no gap long enough for the other.
    `sizes` are the distinct ones, falling. Returns the pools' bytes, and the size of each buffer's block.
    """
    first, stop, size = buffers
    tops = _band_tops(sizes, min(_MOST_BANDS, _MOST_CELLS // int(stop.max())))
    above = [live_bytes(first, stop, ints(size > top)) for top in (*tops, 0)]  # how many are live, by section
    cheapest: list[tuple[int, list[int]]] = [(0, [])]  # for the bands so far: bytes, and each pool's block size
    for end in range(1, len(tops) + 1):
        options = (
            (spent + top * int((above[end] - live).max()), [*pools, top])
            for (spent, pools), top, live in zip(cheapest, tops, above, strict=False)
        )
        cheapest.append(min(options))
    height, rising = cheapest[-1][0], ints(cheapest[-1][1][::-1])
    return height, rising[np.searchsorted(rising, size)]


def _band_tops(sizes: Ints, most: int) -> list[int]:
    """The sizes, falling, at which a pool may start: the largest, and those after the steepest drops."""
    steepest = np.argsort(sizes[1:] / sizes[:-1], kind="stable")[: max(most - 1, 0)]
    return [int(sizes[0]), *sizes[np.sort(steepest) + 1].tolist()]


def colour(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    search = _Search(intervals, capacity or 0, budget)
    search.solve_largest()
    search.solve_neighbourhoods()
    best = search.best
    return Solution(best.block, np.zeros_like(best.block), best.height, search.floor)


class ClassProblem(NamedTuple):
    """The CP-SAT model. Classes are numbered from the largest down.

    A variable for each buffer and block would make all equal blocks interchangeable, and the search would drown in
    that symmetry. Here a buffer picks only a size class, and blocks are bought by class. Intervals can always be
    coloured with as many colours as are live together, so it is enough that no class ever has more buffers live than
    it has blocks.
    """

    lower: Ints
    upper: Ints
    smallest: Ints  # for each buffer, the last class that it fits
    prices: Ints  # of one block of each class

    def cost(self, classes: Ints) -> int:
        members = (classes == number for number in range(len(self.prices)))
        blocks = [depth(self.lower[rows], self.upper[rows]) for rows in members]
        return sum(count * price for count, price in zip(blocks, self.prices.tolist(), strict=True))

    @property
    def choices(self) -> int:
        return int(self.smallest.sum())


class Assignment(NamedTuple):
    classes: Ints
    optimal: bool
    work: float


def assign_classes(problem: ClassProblem, start: Ints, work: float, clock: Clock) -> Assignment:
    """The cheapest class for each buffer that `work` finds; never dearer than `start`."""
    with cpsat.warn_on_failure():
        return _solve_classes(problem, start, work, clock)
    return Assignment(start, False, work)


def _solve_classes(problem: ClassProblem, start: Ints, work: float, clock: Clock) -> Assignment:
    unit = int(np.gcd.reduce(problem.prices))
    prices = (problem.prices // unit).tolist()
    if prices[0] * len(start) > cpsat.MAX_OBJECTIVE:
        return Assignment(start, False, 0)
    model = cpsat.new_model()
    picks = [[model.new_bool_var("") for _ in range(last + 1)] for last in problem.smallest.tolist()]
    for options in picks:
        model.add_exactly_one(options)
    blocks = [_blocks_of_class(model, problem, picks, number) for number in range(len(prices))]
    cost = sum(price * count for price, count in zip(prices, blocks, strict=True))
    model.add(cost <= problem.cost(start) // unit - 1)
    model.minimize(cost)
    answer = cpsat.solve(model, work, clock, **_PARAMETERS)
    if answer.values is None:
        return Assignment(start, answer.complete, answer.work)
    found = ints([[answer.values[pick.index] for pick in options].index(1) for options in picks])
    if problem.cost(found) >= problem.cost(start):
        return Assignment(start, False, answer.work)
    return Assignment(found, answer.complete, answer.work)


def _blocks_of_class(model: Any, problem: ClassProblem, picks: list[list[Any]], number: int) -> Any:
    """Stated as a flow of idle blocks, each buffer stands in two rows rather than in one for each section."""
    rows = np.flatnonzero(problem.smallest >= number)
    first, stop = sections(problem.lower[rows], problem.upper[rows])
    most = depth(first, stop)
    starting, ending = defaultdict(list), defaultdict(list)
    for row, begins, ends in zip(rows.tolist(), first.tolist(), stop.tolist(), strict=True):
        starting[begins].append(picks[row][number])
        ending[ends].append(picks[row][number])
    bought = idle = model.new_int_var(0, most, "")
    for section in range(int(stop.max(initial=0))):
        before, idle = idle, model.new_int_var(0, most, "")
        model.add(idle == before + sum(ending[section]) - sum(starting[section]))
    return bought


class _Search:
    def __init__(self, intervals: Intervals, capacity: int, budget: Budget) -> None:
        self.buffers = Buffers(*sections(intervals.lower, intervals.upper), intervals.size)
        # A class is one of the sizes. The height is the sum, over classes, of the step down to the next
        # class times the number of blocks of at least this one; `least` is the floor of each term.
        self.sizes, counts = blocks_needed(intervals)
        self.least = -np.diff(self.sizes, append=0) * counts
        self.own_class = np.searchsorted(-self.sizes, -intervals.size)
        self.floor = int(self.least.sum())
        self.capacity = capacity
        self.budget = budget
        self.spent = 0.0
        self.best = greedy_by_size(self.buffers, self.floor)
        if self.best.height > self.floor:
            pooled, held_in = cheapest_pools(self.buffers, self.sizes)
            if pooled < self.best.height:
                self._offer(held_in)

    @property
    def work_left(self) -> float:
        """The last few bytes are not worth seconds, unless a capacity depends on them."""
        share = 1 if self.capacity else math.sqrt((1 - self.floor / self.best.height) / _GAP_FOR_ALL_WORK)
        return _WORK * self.budget.effort * min(max(share, _LEAST_SHARE), 1) - self.spent

    def _is_open(self) -> bool:
        unmet = self.best.height > max(self.floor, self.capacity)
        affordable = self.work_left > 2 * _WORK_PER_BUFFER * len(self.own_class)
        return unmet and affordable and self.budget.keep_going(self.best.height, self.floor)

    def _solve(self, rows: Ints, classes: Ints, prices: Ints, work: float) -> tuple[ClassProblem, Assignment]:
        first, stop, size = self.buffers
        smallest = np.searchsorted(-classes, -size[rows], side="right") - 1
        problem = ClassProblem(first[rows], stop[rows], smallest, prices)
        start = np.searchsorted(-classes, -self.best.held_in[rows])
        found = assign_classes(problem, start, min(work, self.work_left), self.budget.clock)
        self.spent += found.work + _WORK_PER_CHOICE * (problem.choices + 100) + _WORK_PER_BUFFER * len(size)
        return problem, found

    def _offer(self, held_in: Ints) -> None:
        colouring = greedy_by_size(self.buffers, self.floor, blocks_by_class(self.buffers, held_in))
        if colouring.height <= self.best.height:
            self.best = colouring

    def solve_largest(self) -> None:
        choices = np.cumsum(np.bincount(self.own_class) * np.arange(1, len(self.sizes) + 1))
        count, limit = 0, _FIRST_CHOICES
        while self._is_open() and count < len(self.sizes) and limit <= _MOST_CHOICES * max(self.budget.effort, 1):
            solved, count, limit = count, int(np.searchsorted(choices, limit, side="right")), limit * 2
            rows, classes = np.flatnonzero(self.own_class < count), self.sizes[:count]
            next_size = int(self.sizes[count]) if count < len(self.sizes) else 0
            spent = int(np.maximum(self.best.sizes - next_size, 0).sum())
            rest = int(self.least[count:].sum())
            if count == solved or spent + rest <= self.floor:
                continue
            problem, found = self._solve(rows, classes, classes - next_size, self.work_left * 0.8)
            held_in = np.zeros_like(self.buffers.size)
            held_in[rows] = classes[found.classes]
            self._offer(held_in)
            if not found.optimal:
                return
            self.floor = max(self.floor, problem.cost(found.classes) + rest)

    def solve_neighbourhoods(self) -> None:
        if not self._is_open():
            return
        from random import Random  # late: most problems are solved by now

        rng = Random(0)
        limit = float(_FIRST_CHOICES)
        while self._is_open():
            rows, classes = self._neighbourhood(rng, limit)
            if len(rows) * len(classes) > 4 * _MOST_CHOICES:
                self.spent += _WORK / 100
                continue
            _, found = self._solve(rows, classes, classes, _WORK / 20)
            limit = min(limit * 1.2, _MOST_CHOICES) if found.optimal else limit * 0.6
            held_in = self.best.held_in
            held_in[rows] = classes[found.classes]
            self._offer(held_in)

    def _neighbourhood(self, rng: "Random", limit: float) -> tuple[Ints, Ints]:
        """The buffers in a few blocks, and the classes that they may choose from.

        One block is larger than its rank's floor. The others are most likely to be near it in size.
        """
        falling = np.argsort(-self.best.sizes, kind="stable")
        sizes = self.best.sizes[falling]
        steps = -np.diff(self.sizes, append=0)
        wanted = np.searchsorted(self.least // steps, np.arange(len(sizes)), side="right")
        floors = np.append(self.sizes, 0)[wanted]
        [seed] = rng.choices(range(len(sizes)), (sizes - floors).tolist())
        spread = rng.choice((0.5, 2, 8))
        nearness = [abs(rank - seed) * (1 + spread * rng.random()) for rank in range(len(sizes))]
        ranks = np.argsort(nearness, kind="stable")
        members = np.cumsum(np.bincount(self.best.block)[falling[ranks]])
        kinds = np.cumsum(np.bincount(np.unique(sizes[ranks], return_index=True)[1], minlength=len(ranks)))
        ranks = ranks[: max(int(np.searchsorted(members * (kinds + 2), 2 * limit)), 2)]
        rows = np.flatnonzero(np.isin(self.best.block, falling[ranks]))
        present = np.unique(self.buffers.size[rows])
        smaller = present[present < sizes[seed]][::-1][:8].tolist()
        extra = [*rng.sample(smaller, min(len(smaller), 2)), *floors[ranks][floors[ranks] > 0][:3].tolist()]
        return rows, np.unique(np.append(sizes[ranks], np.array(extra, dtype=np.int64)))[::-1]
