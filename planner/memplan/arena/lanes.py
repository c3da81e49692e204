"""Runs a schedule with a lane for each chain: a thread on the CPU, and a stream on CUDA.

Every lane takes its steps in one common order that keeps all waits, so no two lanes can wait for each other.
"""

import contextvars
import sys
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from memplan.arena.devices import Device
from memplan.arena.schedule import FEED, TAKE, StepSchedule
from memplan.arena.turns import first_order, take_turns

Action = Callable[[int, int], None]  # is given a step and an iteration

_MOST_LANES = 1024  # beyond this, chains double up
_ADDRESS_SPACE_PER_THREAD = 256 << 20  # its stack and its own heap reserve about 72 MiB, and the rest is for the data


class LaneWait(NamedTuple):
    step: int
    lag: int


@dataclass(frozen=True)
class Lanes:
    count: int
    order: list[int]
    lane: list[int]  # by step
    waits: list[list[LaneWait]]  # by step: the latest that it needs of each other lane


def lanes_of(schedule: StepSchedule) -> Lanes:
    dag = [[source for source, lag in waits if not lag] for waits in schedule.waits]
    lagged = [[LaneWait(*wait) for wait in waits if wait[1]] for waits in schedule.waits]
    for turns in schedule.turns:
        if in_order := take_turns(dag, turns):
            lagged[in_order[0].open].append(LaneWait(in_order[-1].close, 1))
    order, lane = first_order(dag), _lane_numbers(schedule)
    position = {step: index for index, step in enumerate(order)}
    waits = []
    for step, sources in enumerate(dag):
        every = sorted(
            [LaneWait(source, 0) for source in sources] + lagged[step], key=lambda w: (-w.lag, position[w.step])
        )
        waits.append(list({lane[wait.step]: wait for wait in every if lane[wait.step] != lane[step]}.values()))
    return Lanes(max(lane, default=0) + 1, order, lane, waits)


def _lane_numbers(schedule: StepSchedule) -> list[int]:
    """Where iterations overlap, the caller feeds and takes on lanes of its own, so as not to hold the chains back."""
    graph = schedule.plan.graph
    numbers: dict[Hashable, int] = {}
    lanes = []
    for step in schedule.steps:
        kind, task, _ = schedule.actors[step.actor]
        key: Hashable = task.chain_id
        if kind in (FEED, TAKE):
            key = kind if graph.execution == "pipelined" or not graph.tasks else graph.tasks[0].chain_id
        lanes.append(numbers.setdefault(key, len(numbers) % _MOST_LANES))
    return lanes


def _most_threads() -> int:
    """Starting threads until the system refuses one would leave a capped address space no room for the kernels."""
    if sys.platform != "win32":
        import resource  # late: Windows has none

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            return max(cap // _ADDRESS_SPACE_PER_THREAD, 2)
    return _MOST_LANES


class ThreadRunner:
    """Where the system allows fewer threads than there are lanes, a thread takes several, in the common order."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._steps: list[list[int]] = []  # by thread
        self._assigned = threading.Event()
        self._progress = [threading.Condition() for _ in range(lanes.count)]
        self._awaited = {wait.step for waits in lanes.waits for wait in waits}
        self._finished: list[int] = []  # iterations, by step
        self._errors: list[BaseException] = []

    @property
    def scarce_threads(self) -> int | None:
        """How many threads the last run had, if that was too few to give each lane its own."""
        return len(self._steps) if len(self._steps) < self._lanes.count else None

    def run(self, action: Action, iterations: int) -> None:
        self._finished, self._errors = [0] * len(self._lanes.order), []
        self._assigned = threading.Event()
        started = []
        try:
            for number in range(1, min(self._lanes.count, _most_threads())):
                work = (self._work, number, action, iterations)
                thread = threading.Thread(target=contextvars.copy_context().run, args=work, daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # the system's limit on threads
                    break
                started.append(thread)
            self._assign_steps(len(started) + 1)
            self._work(0, action, iterations)
            for thread in started:
                thread.join()
        except BaseException as error:  # Ctrl-C too: no kernel may go on writing after we return
            self._fail(error)
            for thread in started:
                thread.join()
        if self._errors:
            raise self._errors[0]

    def _assign_steps(self, threads: int) -> None:
        self._steps = [[] for _ in range(threads)]
        for step in self._lanes.order:
            self._steps[self._lanes.lane[step] % threads].append(step)
        self._assigned.set()

    def _work(self, thread: int, action: Action, iterations: int) -> None:
        try:
            self._assigned.wait()
            for iteration in range(0 if self._errors else iterations):
                for step in self._steps[thread]:
                    for source, lag in self._lanes.waits[step]:
                        self._wait(source, iteration - lag)
                    if self._errors:
                        return
                    action(step, iteration)
                    if step in self._awaited:
                        with (progress := self._progress[self._lanes.lane[step]]):
                            self._finished[step] = iteration + 1
                            progress.notify_all()
        except BaseException as error:
            self._fail(error)

    def _wait(self, step: int, iteration: int) -> None:
        with (progress := self._progress[self._lanes.lane[step]]):
            while self._finished[step] <= iteration and not self._errors:
                progress.wait()

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self._assigned.set()
        for progress in self._progress:
            with progress:
                progress.notify_all()


class StreamRunner:
    """The host only enqueues, and waits once, after the last iteration."""

    def __init__(self, lanes: Lanes, cuda: Any) -> None:
        self._lanes, self._cuda = lanes, cuda
        self._streams = [cuda.Stream(non_blocking=True) for _ in range(lanes.count)]

    def run(self, action: Action, iterations: int) -> None:
        events = self._events(iterations)
        # What the caller has enqueued, such as a copy of the weights, comes first.
        ready = self._cuda.Event(disable_timing=True)
        ready.record(self._cuda.get_current_stream())
        for stream in self._streams:
            stream.wait_event(ready)
        try:
            for iteration in range(iterations):
                for step in self._lanes.order:
                    stream = self._streams[self._lanes.lane[step]]
                    for source, lag in self._lanes.waits[step]:
                        if lag <= iteration:
                            stream.wait_event(events[source][(iteration - lag) % len(events[source])])
                    with stream:
                        action(step, iteration)
                    if step in events:
                        events[step][iteration % len(events[step])].record(stream)
        finally:
            for stream in self._streams:
                stream.synchronize()

    def _events(self, iterations: int) -> dict[int, list[Any]]:
        """A wait sees an event's latest record, so a step needs one for each iteration that may still be waited for."""
        counts: dict[int, int] = {}
        for waits in self._lanes.waits:
            for source, lag in waits:
                if lag < iterations:
                    counts[source] = max(counts.get(source, 0), lag + 1)
        return {step: [self._cuda.Event(disable_timing=True) for _ in range(n)] for step, n in counts.items()}


def runner_of(schedule: StepSchedule, device: Device) -> ThreadRunner | StreamRunner:
    lanes = lanes_of(schedule)
    return StreamRunner(lanes, device.xp.cuda) if device.name == "cuda" else ThreadRunner(lanes)
