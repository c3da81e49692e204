"""A chip that aligns to 8 bytes, and keeps 10 bytes of records for each task."""

from dataclasses import replace

from memplan.model.plans import Assessment
from memplan.runtimes import Runtime


class ToyChip(Runtime):
    name, formats = "toy-chip", ("toy",)

    def adjust(self, graph):
        return replace(graph, alignment=8)

    def assess(self, plan):
        records = 10 * len(plan.graph.tasks)
        total = plan.summary.arena_bytes + records
        return replace(plan, runtime=Assessment(target=self.name, total_bytes=total, extra_bytes={"default": records}))


TARGET = ToyChip()
