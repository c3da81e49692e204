from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from memplan.util.bulk import Ints

def pack(
    size: Ints,
    alignment: Ints,
    pin: Ints,
    hint: Ints,
    owner: Ints,
    lower: Ints,
    upper: Ints,
    begin: Ints,
    end: Ints,
    capacity: int,
    effort: float,
    threads: int,
    keep_going: Callable[[int, int], bool],
) -> tuple[Ints, int, int]: ...
def sections(lower: Ints, upper: Ints) -> tuple[Ints, Ints]: ...
def running_depth(first: Ints, stop: Ints) -> Ints: ...
def first_fit_colours(first: Ints, stop: Ints) -> Ints: ...
def collisions(lower: Ints, upper: Ints, begin: Ints, end: Ints, most: int) -> Ints: ...
def handovers(begin: Ints, end: Ints, twice: bool) -> Ints: ...
def overwrites(begin: Ints, end: Ints, chain: Ints, is_same: Ints) -> Ints: ...
def detours(edges: Ints, queries: Ints) -> Ints: ...
def reachable(edges: Ints, queries: Ints) -> Ints: ...
def order_of_starts(cost: NDArray[np.float64], waits: Ints, queues: Ints, lengths: Ints) -> Ints: ...
def reorder(
    tasks: int,
    floors: Ints,
    edges: Ints,
    buffers: Ints,
    uses: Ints,
    savings: Ints,
    extras: Ints,
    effort: float,
    keep_going: Callable[[int, int], bool],
    restores: bool = True,
) -> tuple[Ints, Ints, Ints]: ...
def recompute(
    cost: Ints,
    size: Ints,
    binding: Ints,
    reads: Ints,
    writes: Ints,
    inplace: Ints,
    edges: Ints,
    updaters: Ints,
    sequence: Ints,
    capacity: int,
    most_cost: int,
    reorder: bool,
    moves: int,
    heat: float,
    keep_going: Callable[[int, int], bool],
) -> tuple[Ints, int, int]: ...
