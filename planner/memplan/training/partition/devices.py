"""The stages that a file's placement implies."""

import re
from collections.abc import Sequence

from memplan.model.graph import DEFAULT_MEMORY, Graph
from memplan.training.partition.flow import DataFlow

_DEVICE = re.compile(r"(rank|stage:?)\d+(?=/|$)|(?!cpu|host)[a-z_]+:\d+$|(gpu|cuda|npu|xpu|tpu|dev|device)_?\d+$")


def device_of(memory: str) -> str | None:
    """None for the host's memory, and for a kind of memory such as `sram`, which every stage may have."""
    found = _DEVICE.match(memory.lower())
    return memory[: found.end()] if found else None


def is_placed(graph: Graph) -> bool:
    memories = {register.memory for register in graph.registers} - {DEFAULT_MEMORY}
    return len({device_of(memory) for memory in memories} - {None}) > 1


def placed_stages(flow: DataFlow, phases: Sequence[str]) -> list[int | None]:
    """Devices count in the order that the forward pass goes through them. Replicas side by side are one stage."""
    devices = [_task_device(flow, position) for position in range(len(phases))]
    depth: dict[str | None, int] = {}
    behind: list[set[str]] = []  # the devices that each forward task's data has last been on
    has_sent: set[str] = set()  # their stage is settled: data that comes back to one runs backwards
    for position, device in enumerate(devices):
        task, is_forward = flow.tasks[position], phases[position] == "forward"
        sources = set().union(*(behind[producer] for producer in flow.producers[position]))
        if is_forward and device and task.role != "communication":
            others = sources - {device}
            stage = max((depth[other] + 1 for other in others if device not in has_sent), default=0)
            depth[device] = max(depth.get(device, 0), stage)
            has_sent |= others
            sources = {device}
        elif task.role == "communication" and device in sources:
            sources = {device}  # a collective hands each replica its own share
        behind.append(sources if is_forward else set())
    return [depth.get(device) for device in devices]


def stage_memories(flow: DataFlow) -> dict[int, str]:
    """For each stage, the memory of the largest register that it writes."""
    written = [(s.size, s.register.memory, s.writer) for s in flow.storage_map.storages if s.writer is not None]
    return {flow.tasks[writer].stage or 0: memory for _, memory, writer in sorted(written)}


def _task_device(flow: DataFlow, position: int) -> str | None:
    task = flow.tasks[position]
    for names in (task.writes + task.updates, task.reads):
        if storages := flow.storages(names):
            return device_of(max(storages, key=lambda storage: storage.size).register.memory)
    return None
