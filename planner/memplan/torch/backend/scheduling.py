"""The order and the clones with which a step fits its capacity. Nothing is packed: torch's allocator places it."""

import hashlib
import json
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memplan.formats.files import make_folder, write_whole
from memplan.formats.memplan_json.plans import write_graph
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import DEFAULT_MEMORY, Graph
from memplan.model.options import Options
from memplan.model.plans import Region
from memplan.passes.recompute.pools import pool_of
from memplan.passes.recompute.problem import ANY_COST, RunSequence
from memplan.passes.recompute.rewriting import apply_runs
from memplan.passes.recompute.search import anneal, cheapest_runs, given_runs, measure_runs
from memplan.solve.budget import Budget, Clock
from memplan.torch.backend.settings import Settings
from memplan.torch.backend.step_graph import BACKWARD_START, FORWARD_END, call_of, id_in
from memplan.util.errors import MemplanError, OutputError
from memplan.util.units import size_text
from memplan.util.versions import installed_version
from memplan.verifier import check_rewrite, require_safe

_OPTIONS = Options(passes=("inplace", "reorder", "recompute"))
_ADAPTING = 0.1  # of the effort, and of the heat, to fit a schedule to other sizes
_TIGHTENINGS = 3


class CapacityError(MemplanError):
    """No schedule was found within the capacity. `least_bytes` is a capacity at which there is one."""

    def __init__(self, capacity: int, least_bytes: int) -> None:
        super().__init__(capacity, least_bytes)
        self.capacity, self.least_bytes = capacity, least_bytes

    def __str__(self) -> str:
        return (
            f"the least capacity that memplan can meet for this step is {size_text(self.least_bytes)}, and it was "
            f"given {size_text(self.capacity)}. Raise the capacity, or make the batch smaller. It can also help to "
            "compute the loss inside what you compile, and to hold no output of the model during backward()"
        )


class Schedule(NamedTuple):
    graph: Graph  # in its new order, with clones
    runs: tuple[str, ...]  # the original of each task that the search placed
    peak: int


def schedule_graph(graph: Graph, capacity: int | None, settings: Settings, known: Sequence[Sequence[str]]) -> Schedule:
    """The cheapest schedule found within `capacity`, or else the lowest. `known` are runs found for other sizes."""
    search = _Search(graph, Budget(settings.effort, 1, Clock(None)))
    if search.given is None or (capacity is not None and search.given.peak <= capacity):
        return Schedule(graph, (), search.given.peak if search.given else 0)
    path = _cache_path(graph, capacity, settings)
    if (found := search.measure(_read_runs(path))) is None:
        found = search.lowest_for_a_third_more() if capacity is None else search.within(capacity, known)
        _write_runs(path, search.names_of(found))
        if capacity is not None and found.peak > capacity:  # the user is about to ask for that
            _write_runs(_cache_path(graph, found.peak, settings), search.names_of(found))
    changed = apply_runs(search.pool, found.runs)
    require_safe(check_rewrite(graph, changed))
    return Schedule(changed, search.names_of(found), found.peak)


class _Search:
    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.pool = pool_of(map_storages(graph), Region(DEFAULT_MEMORY, (0,), 0, 0, 0, 0), _OPTIONS)
        self._problem, self._budget = self.pool.problem, budget
        self._names = [graph.tasks[position].id for position in self.pool.positions]
        self._total_cost = sum(task.cost or 0 for task in graph.tasks)
        self.given = given_runs(self._problem, budget) if self._names else None

    def names_of(self, schedule: RunSequence) -> tuple[str, ...]:
        return tuple(self._names[task] for task in schedule.runs)

    def measure(self, names: Sequence[str]) -> RunSequence | None:
        """None unless they are a valid schedule of this graph."""
        index = {name: task for task, name in enumerate(self._names)}
        with suppress(KeyError, TypeError, ValueError):
            return measure_runs(self._problem, [index[name] for name in _within_passes(names)], self._budget)
        return None

    def lowest_for_a_third_more(self) -> RunSequence:
        return self._from(self.given, 0, most_cost=self.pool.units(self._total_cost / 3))

    def within(self, capacity: int, known: Sequence[Sequence[str]]) -> RunSequence:
        if starts := list(filter(None, map(self.measure, known))):
            start = min(starts, key=lambda one: one.rank(capacity))
            runs = anneal(self._problem, start.runs, capacity, ANY_COST, self._budget.share(_ADAPTING), _ADAPTING).runs
            if (adapted := self._settle(runs)).peak <= capacity:
                return adapted
        if capacity >= self._problem.floor and (found := self._tighten(self.given, capacity)).peak <= capacity:
            return found
        # This search does not know the capacity, so what it reaches is sure to be reached again.
        lowest = self._from(self.given, 0)
        if lowest.peak >= capacity:
            return lowest
        return min(lowest, self._tighten(lowest, capacity), key=lambda one: one.rank(capacity))

    def _tighten(self, start: RunSequence | None, capacity: int) -> RunSequence:
        """Moving runs into their own call's passes can raise the peak. Then the search aims that much lower."""
        wanted, found = capacity, self._from(start, capacity)
        has_several_calls = any(map(call_of, self._names))
        for _ in range(_TIGHTENINGS if has_several_calls else 0):
            if found.peak > capacity:
                wanted -= found.peak - capacity
                found = self._from(found, wanted)
        return found

    def _from(self, start: RunSequence | None, capacity: int, most_cost: int = ANY_COST) -> RunSequence:
        assert start is not None
        return self._settle(cheapest_runs(self._problem, start, capacity, self._budget, most_cost).runs)

    def _settle(self, runs: Sequence[int]) -> RunSequence:
        settled = self.measure([self._names[task] for task in runs])
        assert settled is not None
        return settled


def _within_passes(names: Sequence[str]) -> list[str]:
    """A call's tasks can run only while torch is inside that call. Any in between wait for its backward pass."""
    last = max(map(call_of, names), default=0)
    outside, waiting, ordered = set(), defaultdict[int, list[str]](list), []
    for name in names:
        call = call_of(name)
        if name == id_in(call, BACKWARD_START):
            outside.discard(call)
            ordered += [name, *waiting.pop(call, ())]
        else:
            (waiting[call] if call in outside else ordered).append(name)
        if name == id_in(call, FORWARD_END) and call != last:
            outside.add(call)
    return ordered


def _cache_path(graph: Graph, capacity: int | None, settings: Settings) -> Path:
    question = f"{installed_version('memplan')} {capacity} {settings.effort}".encode() + write_graph(graph)
    return settings.cache_dir / f"{hashlib.sha256(question).hexdigest()}.json"


def _read_runs(path: Path) -> list[str]:
    """A file that is missing or damaged costs only a new search. What is read is checked like any other schedule."""
    with suppress(OSError, ValueError, TypeError):
        return list(map(str, json.loads(path.read_bytes())))
    return []


def _write_runs(path: Path, names: Sequence[str]) -> None:
    try:
        make_folder(path.parent)
        write_whole(path, json.dumps(names).encode())
    except OutputError as error:
        warnings.warn(f"memplan will plan this step again in the next run: {error}", stacklevel=1)
