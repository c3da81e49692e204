"""The search over times. For each, the model proposes copies, and cycles and the packer correct it."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.passes.buffers import constraints
from memplan.passes.buffers.copy_model import CopyModel, CopyProblem, CopySolution, PackedMemory
from memplan.passes.buffers.marked_graph import Copies, MarkedGraph, ranges_of
from memplan.passes.context import PassContext, PassResult
from memplan.runtimes.verdict import judge
from memplan.solve import cpsat
from memplan.util.errors import InputError

_FEW = 8  # with so few registers that may start or stop sharing, every way of doing so can be packed
_MODEL_ROUNDS = 4  # for one proposal; after them, copies are added greedily
_JUST_UNDER = 1 - Fraction(1, 10**9)
_CLOSE = Fraction(49, 50)
# For each unit of effort:
_SOLVER_WORK = 10.0
_CYCLE_WORK = 20_000_000
_PACKED_TASKS = 40_000


class CopyTrial(NamedTuple):
    """Sorts the best first."""

    excess: int  # bytes over the capacity
    time: Fraction
    bytes: int
    is_new: bool
    copies: Copies


class CopySearch:
    def __init__(self, marked: MarkedGraph, context: PassContext) -> None:
        self.marked, self.context = marked, context
        self.is_exact = sum(choice.storage.may_share for choice in marked.choices) <= _FEW
        # The plans packed for one time, after which a register that has stopped sharing does not start again.
        self.patience = min(40, 4 + int(context.budget.effort * 600 / max(len(marked.graph.tasks), 1)))
        self.slow_cycles = dict.fromkeys(constraints.shortest_cycle_constraints(marked))
        self.packed: dict[PackedMemory, None] = {}
        self.solver_work = 0.0
        self.tried: dict[Copies, tuple[CopyTrial, Plan]] = {}
        self.given = self.best = self._try_copies(tuple(choice.given for choice in marked.choices))[0]

    def run(self) -> None:
        marked = self.marked
        floor = marked.cycles.time(marked.waits, [choice.most for choice in marked.choices])
        if self.best.excess:
            self._reaches(marked.serial_time or Fraction(1), {})
        if self.best.excess:
            return
        if not self.is_exact:
            self._bisect(floor, windowed=True)
        self._bisect(floor, windowed=False)

    def _bisect(self, floor: Fraction, windowed: bool) -> None:
        """Within windows a good plan comes at once. Without them the search is slower, and can find a better one."""
        capacity = self.context.options.capacity
        if floor and self._reaches(floor, capacity, windowed):
            return
        missed = floor
        while missed < (sooner := self.best.time * _JUST_UNDER) and not self._is_spent():
            is_close = missed >= self.best.time * _CLOSE
            if is_close and windowed:
                return
            time = sooner if is_close else (missed + self.best.time) / 2
            if not self._reaches(time, capacity, windowed):
                missed = time
        self._reaches(self.best.time or Fraction(1), capacity, windowed)  # for the fewest bytes

    def _is_spent(self) -> bool:
        effort = self.context.budget.effort
        return (
            self.solver_work > effort * _SOLVER_WORK
            or self.marked.cycles.work > effort * _CYCLE_WORK
            or (len(self.tried) - 8) * min(len(self.marked.graph.tasks), 2000) > effort * _PACKED_TASKS
            or self.context.budget.clock.must_stop()
        )

    def _try_copies(self, copies: Copies) -> tuple[CopyTrial, Plan]:
        if copies not in self.tried:
            plan = self.context.place(self.marked.with_copies(copies))
            time = self.marked.cycles.time(self.marked.waits_in(plan), copies)
            excess = sum(judge(plan).excess_bytes.values())
            self.tried[copies] = CopyTrial(excess, time, plan.summary.arena_bytes, bool(self.tried), copies), plan
        return self.tried[copies]

    def _reaches(self, time: Fraction, capacity: Mapping[str, int], windowed: bool = False) -> bool:
        """Whether a plan was found that takes at most `time` and fits."""
        room, rounds = dict(capacity), 0
        apart = constraints.outside_windows(self.marked, time) if windowed else set()
        while not self._is_spent() and (proposal := self._propose_copies(time, room, apart)):
            trial, plan = self._try_copies(proposal.copies)
            self.best = min(self.best, trial)
            over = judge(plan).excess_bytes
            is_as_promised = not self.is_exact or trial.bytes <= sum(proposal.bytes.values())
            if trial.time <= time and not over and is_as_promised:
                break
            known = len(self.slow_cycles), len(self.packed), dict(room), len(apart)
            self._add_constraints(trial.copies, plan, time)
            if not self.is_exact:
                room.update({name: min(room[name], proposal.bytes[name] - size) for name, size in over.items()})
                if (rounds := rounds + 1) >= self.patience:
                    apart.update(i for i, shares in constraints.sharing_in(self.marked, trial.copies) if not shares)
            if known == (len(self.slow_cycles), len(self.packed), room, len(apart)):
                break
        return self.best.time <= time and not self.best.excess

    def _add_constraints(self, copies: Copies, plan: Plan, time: Fraction) -> None:
        marked = self.marked
        self.packed.update(dict.fromkeys(constraints.packed_memories(marked, copies, plan)))
        guarded = constraints.GuardedRegisters(marked, copies, plan)
        sharing = constraints.sharing_in(marked, copies)
        for cycle in constraints.ctrl_cycles(marked, copies, plan, time, self._cycle_work()):
            exists_if = sharing if self.is_exact else guarded.sharing_behind(cycle)
            self.slow_cycles[constraints.constraint_of(marked, cycle, exists_if)] = None

    def _propose_copies(self, time: Fraction, room: Mapping[str, int], apart: set[int]) -> CopySolution | None:
        """Copies that are fast enough as far as the graph's own edges and the known ctrl registers go."""
        budget, rounds = self.context.budget, 0
        while True:
            proposal, work = None, max(budget.effort * _SOLVER_WORK / 20, 0.01)
            with cpsat.warn_on_failure():
                model = CopyModel(self.marked, CopyProblem(time, room, self.slow_cycles, self.packed, sorted(apart)))
                proposal, work = model.solve(work, budget.clock)
            self.solver_work += work + len(self.marked.choices) * 1e-4  # building the model is work too
            if proposal is None:
                return None
            copies, slow = constraints.add_copies_greedily(self.marked, proposal.copies, time, self._cycle_work())
            self.slow_cycles.update(dict.fromkeys(slow))
            rounds += 1
            if not slow or (rounds >= _MODEL_ROUNDS and not self.is_exact) or self._is_spent():
                return proposal._replace(copies=copies)

    def _cycle_work(self) -> float:
        return self.context.budget.effort * _CYCLE_WORK / 20


def check_bufferable(graph: Graph) -> None:
    """Of the graph as given, before any pass has taken time."""
    if graph.execution != "pipelined":
        raise InputError(
            f"--buffers needs iterations that overlap, but this graph's execution is {graph.execution}; "
            "if its runtime overlaps them, add --execution pipelined"
        )
    if not ranges_of(graph):
        raise InputError(
            "--buffers has nothing to choose: give min_register_num or max_register_num to a register "
            "that is no view, state, external or pinned"
        )


def choose_copies(graph: Graph, context: PassContext) -> PassResult | None:
    marked = MarkedGraph(graph, context)
    if not marked.choices:  # they have vanished in fusions
        return None
    search = CopySearch(marked, context)
    search.run()
    before, after = search.given, search.best
    if after is before:
        return None
    record = {
        "time_before": float(before.time),
        "time_after": float(after.time),
        "registers_changed": sum(old != new for old, new in zip(before.copies, after.copies, strict=True)),
    }
    return PassResult(marked.with_copies(after.copies), record)
