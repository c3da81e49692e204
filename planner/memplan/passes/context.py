"""What a pass is told, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.model.plans import Plan
from memplan.solve.budget import Budget


@dataclass(frozen=True)
class PassContext:
    options: Options
    merge_chains: bool  # chains share by rank, at the price of ctrl registers
    budget: Budget
    place: Callable[[Graph], Plan]  # packs a candidate under these rules; the result is not yet verified
    unmarked: Graph | None = None  # the pass's graph before its fillers were marked, which raises their flops


class PassResult(NamedTuple):
    graph: Graph
    record: Mapping[str, Any]  # for the plan file
