"""How a graph is placed at one point of the ladder, and which of two plans is the better."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from memplan.lifetimes.sharing import mergeable_chains
from memplan.model.columns import evolve
from memplan.model.graph import Graph, task_columns
from memplan.model.options import Options
from memplan.model.plans import Assessment, Plan
from memplan.runtimes.verdict import is_one_for_all, judge, with_status
from memplan.solve.budget import Budget, Clock
from memplan.solve.placing import place_graph
from memplan.util.errors import InputError
from memplan.verifier import find_deadlocks

Assessor = Callable[[Plan], Plan]  # gives a plan its runtime's assessment

_MOST_REMEMBERED = 6


class Unplaceable(InputError):
    """The graph has no safe plan, as when pins collide. Of a pass's candidate that is no error, only a dead end."""


@dataclass(eq=False, repr=False)
class _StepClock(Clock):
    whole: Clock = field(kw_only=True)

    def must_stop(self) -> bool:
        self.cut_short |= self.whole.must_stop()
        return super().must_stop()


@dataclass(frozen=True, eq=False, repr=False)
class TimeShares:
    """Keeps an early search from using up a time limit that later steps need."""

    budget: Budget
    is_shared: bool
    _clocks: list[Clock] = field(default_factory=list)

    def next_budget(self) -> Budget:
        whole = self.budget.clock
        if whole.deadline is None or not self.is_shared:
            return self.budget
        self._clocks.append(_StepClock((time.monotonic() + whole.deadline) / 2, whole=whole))
        return replace(self.budget, clock=self._clocks[-1])

    def is_up(self) -> bool:
        return self.budget.clock.must_stop()

    def ran_out(self) -> bool:
        return any(clock.cut_short for clock in (self.budget.clock, *self._clocks))


@dataclass(frozen=True, eq=False, repr=False)
class Placer:
    """Places graphs under one set of rules."""

    options: Options  # with the passes that have been allowed so far
    time: TimeShares
    assess: Assessor | None
    reserved: Mapping[str, int]  # by memory: what the runtime takes of the capacity
    assesses_all: bool = True  # if not, only plans for different models are told apart by the runtime
    merge_chains: bool = False
    bounds_total: bool = False  # as in the runtime
    _recent: dict[object, Plan] = field(default_factory=dict)  # a pass packs its candidates, and then so would we

    def allowing(self, *passes: str) -> "Placer":
        return replace(self, options=self.options.with_passes({*self.options.passes, *passes}))

    @property
    def solver_options(self) -> Options:
        if self.bounds_total and is_one_for_all(self.options.capacity, self.options.capacity):
            return replace(self.options, capacity={})  # a solver would stop once its own memory was below the total
        room = {name: max(size - self.reserved.get(name, 0), 0) for name, size in self.options.capacity.items()}
        return replace(self.options, capacity=room)

    def pack(self, graph: Graph) -> Plan:
        """With the chains either apart or merged."""
        key = (id(graph), self.options.inplace, self.options.overlap, self.merge_chains)  # its plan keeps it alive
        if key not in self._recent:
            if len(self._recent) == _MOST_REMEMBERED:
                del self._recent[next(iter(self._recent))]
            try:
                plan = place_graph(graph, self.solver_options, self.time.next_budget(), self.merge_chains)
            except InputError as error:
                raise Unplaceable(str(error)) from None
            _refuse_stuck_repeats(plan)
            runtime = Assessment(extra_bytes=self.reserved, bounds_total=self.bounds_total)
            self._recent[key] = with_status(evolve(plan, options=self.options, runtime=runtime))
        return self._recent[key]

    def place(self, graph: Graph) -> Plan:
        """With free sharing between chains too, and assessed."""
        plan = self.pack(graph)
        if self.options.across_chains and not self.merge_chains and mergeable_chains(graph):
            plan = self._share_between_chains(graph)
            if self.options.overlap and any(register.may_overlap for register in graph.registers):
                plan = self._or_without_overlap(plan)
        return self.assess(plan) if self.assess and self.assesses_all else plan

    def _share_between_chains(self, graph: Graph) -> Plan:
        from memplan.solve.chain_sharing import share_without_waits

        apart, merged = self.pack(graph), replace(self, merge_chains=True).pack(graph)
        return with_status(share_without_waits(apart, merged, self.time.next_budget()))

    def _or_without_overlap(self, plan: Plan) -> Plan:
        """Between chains an overlapping pair moves as one, which can cost more than it saves."""
        options = self.options.with_passes(set(self.options.passes) - {"overlap"})
        try:
            plain = replace(self, options=options)._share_between_chains(plan.graph)
        except Unplaceable:
            return plan
        return with_floor_of(plan, plain) if ranking(plain) < ranking(plan) else plan


def _refuse_stuck_repeats(plan: Plan) -> None:
    """A task's next run waits for the users of its last, so tasks that repeat can wait in a cycle."""
    graph = plan.graph
    if graph.execution == "pipelined" and task_columns(graph).rows_with("runs"):
        for fault in find_deadlocks(plan):
            raise Unplaceable(
                f"the graph deadlocks: {fault}. Each run of a task waits for the users of its earlier results; "
                "give those registers a register_num of at least the task's runs"
            )


def ranking(plan: Plan) -> tuple[int, int]:
    """Lower is better: the bytes over the capacity, and then the arena."""
    return sum(judge(plan).excess_bytes.values()), plan.summary.arena_bytes


def with_floor_of(new: Plan, old: Plan) -> Plan:
    """The old layout stands, but what was proved of it held only under the old rules."""
    floor = min(new.summary.lower_bound_bytes, old.summary.lower_bound_bytes)
    summary = replace(old.summary, lower_bound_bytes=floor, optimal=floor == old.summary.arena_bytes)
    return with_status(evolve(old, summary=replace(summary, proof=new.summary.proof)))
