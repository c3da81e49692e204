"""Planning a Plan that a running OneFlow has just compiled."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memplan.api.saving import write_document
from memplan.formats.oneflow import BINARY
from memplan.formats.oneflow.stored import read_source
from memplan.formats.oneflow.writing import write_back
from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.model.source import Bindings
from memplan.passes.driver.planning import plan_graph
from memplan.runtimes.oneflow import CPU
from memplan.util.bulk import paused_gc
from memplan.util.errors import located

_NAME = "OneFlow's Plan"


def replan_for_cpu(data: bytes, options: Mapping[str, Any], folder: Path | None) -> tuple[Plan, bytes]:
    """Our plan, and the verified Plan that holds it. Both Plans are also written to `folder`."""
    with paused_gc(), located(_NAME):
        graph = read_source(Origin(_NAME, None, data, BINARY.id), Bindings()).graph()
    stem = re.sub(r"[^\w-]", "_", graph.name or "graph")
    if folder:
        write_document(folder / f"{stem}.oneflow.pb", data)
    plan = plan_graph(graph, {**options, "target": CPU.name})
    with paused_gc():
        written = write_back(plan, Path(f"{stem}.memplan.pb"))
    if folder:
        write_document(folder / f"{stem}.memplan.pb", written)
    return plan, written
