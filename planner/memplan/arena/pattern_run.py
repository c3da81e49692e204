"""Runs a plan with patterns in place of numbers, in many orders, and reports the bytes that were lost."""

import random
import time
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

import numpy as np

from memplan.arena.accesses import Access, boundaries, list_accesses, shrink_accesses
from memplan.arena.byte_ranges import byte_ranges, memories_of, misplacements
from memplan.arena.devices import Device
from memplan.arena.lanes import ThreadRunner, runner_of
from memplan.arena.orders import seeded_order, serial_order, targeted_orders, unroll_steps
from memplan.arena.patterns import CLEAN, key_byte, pattern_key, patterns_on
from memplan.arena.schedule import TASK, StepSchedule, schedule_of
from memplan.arena.turns import first_order
from memplan.model.plans import Memory, Plan
from memplan.model.wording import Names, memory_words
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, printable, quoted

_LEAST_ITERATIONS, _MOST_ITERATIONS = 3, 256  # by default
_MOST_TARGETED = 16
_MOST_TRACED = 200  # findings in one order; the first ones are the causes
_MOST_STEPS = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Corruption:
    register: str
    task: str | None  # which found it; None for the caller
    iteration: int
    culprit: str | None  # the register that was written over it
    culprit_task: str | None
    memory: str
    address: int
    order: str
    message: str = ""  # with the names that people know, where the other fields have ids

    def __str__(self) -> str:
        return self.message


def _with_message(found: Corruption, names: Names, memories: Collection[str]) -> Corruption:
    finder, writer = ("the caller" if t is None else names.task_phrase(t) for t in (found.task, found.culprit_task))
    cause = "memplan cannot tell what wrote there"
    if found.culprit is not None:
        cause = f"{writer} wrote {quoted(names.register(found.culprit))} there"
    place = f"byte {found.address:,} of {printable(memory_words(found.memory, memories))}"
    when = f"iteration {found.iteration}, {found.order} order"
    lost = quoted(names.register(found.register))
    return replace(found, message=f"{finder} found {lost} corrupt at {place}: {cause} ({when})")


@dataclass(frozen=True, kw_only=True)
class PatternRun:
    allocated_bytes: int
    iterations: int
    orders: list[str]
    written_bytes: int
    checked_bytes: int
    seconds: float
    corruptions: list[Corruption]  # one for each register and culprit
    misplacements: list[str]
    scarce_threads: int | None = None  # their number, if the system allowed too few for each chain to have its own


def run_patterns(
    plan: Plan, device: Device, *, iterations: int | None = None, orders: int = 4, seed: int = 0, scale: bool = False
) -> PatternRun:
    """`orders` counts the seeded ones. The verifier has no part in this."""
    with paused_gc():
        schedule = schedule_of(plan, byte_ranges(plan))
        iterations = iterations or _enough_iterations(schedule)
        if iterations * len(schedule.steps) > _MOST_STEPS:
            raise InputError(f"{iterations:,} iterations would run more than {_MOST_STEPS:,} tasks; lower --iterations")
        runner = _PatternRunner(schedule, iterations, device, scale)
        started = time.perf_counter()
        dags = [unroll_steps(schedule, iterations)]
        runner.run_order("planned", serial_order(first_order(dags[0])))
        for number in range(orders):
            rng = random.Random(f"{seed}/{number}")
            if schedule.turns:
                dags.append(unroll_steps(schedule, iterations, rng))
            runner.run_order(f"seeded #{number + 1}", seeded_order(dags[-1], rng, run_ahead=number % 2 == 0))
        targeted = (events for dag in dags for events in targeted_orders(dag, runner.accesses))
        for number, events in enumerate(islice(targeted, _MOST_TARGETED if orders and not runner.corruptions else 0)):
            runner.run_order(f"aimed #{number + 1}", events)
        runner.run_order("concurrent", None)
    names = Names(plan.graph)
    return PatternRun(
        allocated_bytes=runner.allocated_bytes,
        iterations=iterations,
        orders=runner.orders,
        written_bytes=runner.written_bytes,
        checked_bytes=runner.checked_bytes,
        seconds=time.perf_counter() - started,
        corruptions=[_with_message(found, names, plan.memories) for found in runner.corruptions.values()],
        misplacements=list(misplacements(plan, schedule.spans)),
        scarce_threads=runner.lane_runner.scarce_threads if isinstance(runner.lane_runner, ThreadRunner) else None,
    )


def _enough_iterations(schedule: StepSchedule) -> int:
    """If another register lies on one that has several copies, each of those copies must come into use."""
    roots = [s for s in schedule.spans.values() if s.register is s.root and s.pitch and not s.root.external]
    copies, highest = 1, None
    for span in sorted(roots, key=lambda span: (span.root.memory, span.offset)):
        if highest is None or highest.root.memory != span.root.memory:
            highest = span
        elif span.offset < highest.end:
            copies = max(copies, span.copies, highest.copies)
        highest = span if span.end > highest.end else highest
    return min(max(copies + 1, _LEAST_ITERATIONS), _MOST_ITERATIONS)


class _PatternRunner:
    def __init__(self, schedule: StepSchedule, iterations: int, device: Device, scale: bool) -> None:
        self.schedule, self.iterations = schedule, iterations
        self.accesses = list_accesses(schedule, iterations)
        memories = memories_of(schedule.plan, schedule.spans)
        self.moved: dict[str, dict[int, int]] = {}
        if scale:
            self.accesses, self.moved = shrink_accesses(self.accesses)
            memories = dict.fromkeys(memories, Memory(0, 8))
        for name, addresses in boundaries(self.accesses).items():  # a register out of bounds must not harm us
            memories[name] = memories[name]._replace(bytes=max(memories[name].bytes, addresses[-1]))
        self.allocated_bytes = sum(memory.bytes for memory in memories.values())
        self.first_slot = list(accumulate((sum(map(len, work)) for work in self.accesses), initial=0))
        self.patterns = patterns_on(device, device.allocate(memories), self.first_slot[-1])
        self.lane_runner = runner_of(schedule, device)
        self.orders: list[str] = []
        self.corruptions: dict[tuple[str, str | None], Corruption] = {}
        self.written_bytes = self.checked_bytes = 0
        self.log: list[int] = []  # the events of this order, as they were issued

    def run_order(self, name: str, events: Sequence[int] | None) -> None:
        """With no `events`, the order is left to the executor's threads or streams."""
        self.orders.append(name)
        self.log = []
        self.patterns.clear()
        self._run_node(len(self.accesses) - 2)
        if events is None:
            count = len(self.schedule.steps)
            self.lane_runner.run(lambda step, iteration: self._run_node(iteration * count + step), self.iterations)
        for event in events or ():
            (self._finish if event % 2 else self._start)(event // 2)
        self._run_node(len(self.accesses) - 1)
        self.written_bytes += sum(a.end - a.begin for work in self.accesses for a in work.writes)
        self.checked_bytes += sum(a.end - a.begin for work in self.accesses for a in (*work.replaces, *work.reads))
        for corruption in self._trace_corruptions():
            self.corruptions.setdefault((corruption.register, corruption.culprit), corruption)

    def _run_node(self, node: int) -> None:
        self._start(node)
        self._finish(node)

    def _start(self, node: int) -> None:
        work = self.accesses[node]
        self.log.append(2 * node)
        self._check(work.replaces, self.first_slot[node])
        for access in work.writes:
            self.patterns.write(access.memory, access.begin, access.end, self._key(access))

    def _finish(self, node: int) -> None:
        work, slot = self.accesses[node], self.first_slot[node] + len(self.accesses[node].replaces)
        if len(work.writes) > 1 or self.log[-1] != 2 * node:  # else nothing can have touched its result
            self._check(work.writes, slot)
        self._check(work.reads, slot + len(work.writes))
        self.log.append(2 * node + 1)

    def _check(self, accesses: Sequence[Access], first_slot: int) -> None:
        for slot, access in enumerate(accesses, first_slot):
            self.patterns.check(access.memory, access.begin, access.end, self._key(access), slot)

    def _key(self, access: Access) -> int:
        return pattern_key(len(self.orders) << 40 | access.value)  # so that no order can pass on another's bytes

    def _trace_corruptions(self) -> Iterator[Corruption]:
        findings = self.patterns.findings()[: self.first_slot[-1]]
        moment = {event: index for index, event in enumerate(self.log)}
        found = []
        for slot in np.flatnonzero(findings != CLEAN).tolist():
            node = bisect_right(self.first_slot, slot) - 1
            work, place = self.accesses[node], slot - self.first_slot[node]
            when = moment[2 * node + (place >= len(work.replaces))]
            found.append((when, node, [*work.replaces, *work.writes, *work.reads][place], int(findings[slot])))
        for when, node, access, finding in sorted(found)[:_MOST_TRACED]:
            address, byte = divmod(finding, 256)
            culprit, writer = self._culprit(when, access.memory, address, byte)
            yield Corruption(
                register=access.register,
                task=self._task(node),
                iteration=min(node // max(len(self.schedule.steps), 1), self.iterations - 1),
                culprit=culprit,
                culprit_task=writer,
                memory=access.memory,
                address=self._address_in_plan(access.memory, address),
                order=self.orders[-1],
            )

    def _culprit(self, when: int, memory: str, address: int, byte: int) -> tuple[str | None, str | None]:
        """The last to have written that byte there. Streams may run a step before one that was issued earlier."""
        for index in (*range(when - 1, -1, -1), *range(when, len(self.log))):
            node, finished = divmod(self.log[index], 2)
            for access in () if finished else reversed(self.accesses[node].writes):
                covers = access.memory == memory and access.begin <= address < access.end
                if covers and key_byte(self._key(access), address) == byte:
                    return access.register, self._task(node)
        return None, None

    def _task(self, node: int) -> str | None:
        if node >= len(self.accesses) - 2:
            return None
        actor = self.schedule.actors[self.schedule.steps[node % len(self.schedule.steps)].actor]
        return actor.task.id if actor.kind == TASK else None

    def _address_in_plan(self, memory: str, address: int) -> int:
        if not self.moved:
            return address
        return max(old + address - new for old, new in self.moved[memory].items() if new <= address)
