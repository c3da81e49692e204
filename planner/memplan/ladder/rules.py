"""How a graph is packed at one point of the ladder, and which of two plans is the better."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from memplan.chain_sharing import shared_freely
from memplan.errors import InputError
from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.model.plans import Plan, overshoots
from memplan.placing import place
from memplan.solve.budget import Budget, Clock
from memplan.storage import mergeable_chains
from memplan.verifier import find_deadlocks

Judge = Callable[[Plan], Plan]  # may find that a plan does not fit after all, by what its runtime adds

_MOST_REMEMBERED = 6


class Unplaceable(InputError):
    """The graph has no safe plan, as when pins collide. Of a pass's candidate that is no error, only a dead end."""


@dataclass
class _Turn(Clock):
    whole: Clock = field(kw_only=True)

    def must_stop(self) -> bool:
        self.cut_short |= self.whole.must_stop()
        return super().must_stop()


@dataclass(frozen=True)
class Timekeeper:
    """Keeps an early search from using up a time limit that later steps need."""

    budget: Budget
    is_shared: bool
    _turns: list[Clock] = field(default_factory=list)

    def turn(self) -> Budget:
        whole = self.budget.clock
        if whole.deadline is None or not self.is_shared:
            return self.budget
        self._turns.append(_Turn((time.monotonic() + whole.deadline) / 2, whole=whole))
        return replace(self.budget, clock=self._turns[-1])

    def is_up(self) -> bool:
        return self.budget.clock.must_stop()

    def ran_out(self) -> bool:
        return any(clock.cut_short for clock in (self.budget.clock, *self._turns))


@dataclass(frozen=True)
class Rules:
    options: Options  # with the steps taken so far
    time: Timekeeper
    judge: Judge | None
    one_clock: bool = False
    _recent: dict[object, Plan] = field(default_factory=dict)  # a pass packs its candidates, and then so would we

    def allowing(self, **steps: Any) -> "Rules":
        return replace(self, options=replace(self.options, **steps))

    def pack(self, graph: Graph) -> Plan:
        """With the chains either apart or on one clock."""
        key = (id(graph), self.options.inplace, self.options.overlap, self.one_clock)  # its plan keeps the graph alive
        if key not in self._recent:
            if len(self._recent) == _MOST_REMEMBERED:
                del self._recent[next(iter(self._recent))]
            try:
                plan = place(graph, self.options, self.time.turn(), self.one_clock)
            except InputError as error:
                raise Unplaceable(str(error)) from None
            _refuse_stuck_repeats(plan)
            self._recent[key] = plan
        return self._recent[key]

    def place(self, graph: Graph) -> Plan:
        """With free sharing between chains too, and judged."""
        plan = self.pack(graph)
        if self.options.across_chains and not self.one_clock and mergeable_chains(graph):
            plan = self._shared_freely(graph)
            if self.options.overlap and any(register.may_overlap for register in graph.registers):
                plan = self._or_without_overlap(plan)
        return self.judge(plan) if self.judge else plan

    def _shared_freely(self, graph: Graph) -> Plan:
        return shared_freely(self.pack(graph), replace(self, one_clock=True).pack(graph), self.time.turn())

    def _or_without_overlap(self, plan: Plan) -> Plan:
        """Between chains an overlapping pair moves as one, which can cost more than it saves."""
        try:
            plain = self.allowing(overlap=False)._shared_freely(plan.graph)
        except Unplaceable:
            return plan
        return with_floor_of(plan, plain) if need(plain) < need(plan) else plan


def _refuse_stuck_repeats(plan: Plan) -> None:
    """A task's next run waits for the users of its last, so tasks that repeat can wait in a cycle."""
    graph = plan.graph
    if graph.execution == "pipelined" and any(task.runs > 1 for task in graph.tasks):
        for fault in find_deadlocks(plan):
            raise Unplaceable(
                f"the graph deadlocks: {fault}. Each run of a task waits for the users of its earlier results; "
                "give those registers a register_num of at least the task's runs"
            )


def need(plan: Plan) -> tuple[bool, int, int]:
    """Lower is better."""
    return plan.status != "fits", excess(plan), plan.summary.arena_bytes


def excess(plan: Plan) -> int:
    return sum(overshoots(plan.memories, plan.options.capacity).values())


def with_floor_of(new: Plan, old: Plan) -> Plan:
    """The old layout stands, but what was proved of it held only under the old rules."""
    floor = min(new.summary.lower_bound_bytes, old.summary.lower_bound_bytes)
    status, proof = (old.status, ()) if old.status == "fits" else (new.status, new.summary.proof)
    optimal = floor == old.summary.arena_bytes
    return replace(
        old, summary=replace(old.summary, lower_bound_bytes=floor, optimal=optimal, status=status, proof=proof)
    )
