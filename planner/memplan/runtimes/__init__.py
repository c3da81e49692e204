"""What will really run a plan. A runtime adjusts the graph before planning, and assesses the plan afterwards."""

from collections.abc import Callable, Mapping, Sequence

from memplan.model.columns import evolve
from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan

PlaceAgain = Callable[[Graph, set[str]], Plan]  # with these passes, and no capacity; the result is not yet verified


class Runtime:
    """The default: it follows any plan, and needs the arena's bytes and no more. A target overrides what differs."""

    name: str | None = None  # as in --target
    formats: tuple[str, ...] = ()  # the ids of those that it runs; empty for any
    aliases: tuple[str, ...] = ()  # other names for the same kernels
    versions: str = ""  # of the kernels that it follows, for `memplan targets`
    checked: str = ""  # how that was checked
    bounds_total: bool = False  # one capacity for every memory bounds their sum

    def named(self, name: str) -> "Runtime":
        """The same under one of its names."""
        return self

    def reserved_bytes(self, graph: Graph) -> Mapping[str, int]:
        """By memory: what it takes of a capacity under any plan, so that the solvers aim at the rest."""
        return {}

    def adjust(self, graph: Graph) -> Graph:
        """The graph with the runtime's scratch, and with only the layouts that its kernels allow."""
        return graph

    def assess(self, plan: Plan) -> Plan:
        """The plan as it stands, with its `runtime`."""
        return evolve(plan, runtime=Assessment(target=self.name, total_bytes=plan.summary.arena_bytes))

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        """Assessed plans that the runtime could run in place of ours. Of those that need least, the first wins."""
        return [self.assess(plan)]


class CustomRuntime(Runtime):
    """For a model that a runtime of the user's own will run, and not its framework."""

    name = "custom"
    versions = "one of your own, which follows any plan and needs only its arena"


CUSTOM = CustomRuntime()
