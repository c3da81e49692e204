"""What a chart or a page is drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from memplan.analysis.categories import StepUsage
from memplan.analysis.layers import step_layers
from memplan.analysis.peaks import PeakProfile, rank_peaks
from memplan.lifetimes.timeline import LiveRange, Timeline
from memplan.model.faults import Fault
from memplan.model.plans import Plan, TilingPoint, TotalVerdict, Verdict
from memplan.model.wording import INTERVALS, Names, is_only_default


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The timeline, verdict and faults that `explain` has, so that no view can tell another story."""

    title: str
    timeline: Timeline
    verdict: Verdict
    faults: Sequence[Fault]
    tiling: Sequence[TilingPoint] = ()
    usage: StepUsage | None = None  # of a training step
    show_all: bool = False  # however large the chart becomes
    is_on_page: bool = False  # which has the title and the verdict already

    @property
    def plan(self) -> Plan:
        return self.timeline.plan

    @cached_property
    def names(self) -> Names:
        return Names(self.plan.graph)

    @property
    def noun(self) -> str:
        """What the input calls a register."""
        return self.names.nouns.register

    @property
    def task_noun(self) -> str:
        return "task" if self.names.nouns == INTERVALS else self.names.nouns.task

    @property
    def position_noun(self) -> str:
        return "time" if self.names.nouns == INTERVALS else "position"

    def name_of(self, span: LiveRange) -> str:
        return self.names.register(span.register)

    def is_named(self, memory: str) -> bool:
        return not is_only_default(memory, self.plan.memories)

    @cached_property
    def peaks(self) -> list[PeakProfile]:
        """Memories with a fault come first, then those that do not fit, then the largest."""
        unsafe = {span.register.memory for span in self.faulty}
        ranked = rank_peaks(self.timeline, self.verdict.excess_bytes)
        return sorted(ranked, key=lambda peak: peak.memory not in unsafe)

    @cached_property
    def layers(self) -> list[str]:
        return step_layers(self.timeline.steps)

    @cached_property
    def step_of(self) -> dict[str, int]:
        return {task.id: step for step, task in enumerate(self.timeline.steps) if task}

    @cached_property
    def faulty(self) -> dict[LiveRange, int]:
        """The registers that a fault names, numbered in the order of the faults."""
        spans = dict.fromkeys(span for fault in self.faults for span in self.spans_of(fault))
        return {span: number for number, span in enumerate(spans)}

    def spans_of(self, fault: Fault) -> list[LiveRange]:
        return [self.timeline.spans[name] for name in fault.registers if name in self.timeline.spans]

    def arena_limit(self, memory: str) -> int | None:
        """The capacity, less what the runtime needs beside the arena that is drawn."""
        if memory not in self.verdict.capacity or isinstance(self.verdict, TotalVerdict):
            return None
        return max(self.verdict.capacity[memory] - self.plan.runtime.extra_bytes.get(memory, 0), 0)
