"""A parsed OneFlow Plan, with its tasks and regsts found by id."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from memplan.formats.files import text_start
from memplan.formats.oneflow import BINARY, schema
from memplan.formats.proto.binary import BinaryDocument
from memplan.formats.proto.schema import Document, Node
from memplan.formats.proto.text import TextDocument
from memplan.model.graph import Origin
from memplan.util.errors import InputError

_LEGACY_FIELD = re.compile(r"\b(?:enable_mem_sharing|mem_shared_id|normal_regst_desc)\s*[:{]")
_MODERN_FIELD = re.compile(r"\b(?:enable_reuse_mem|mem_block_id|data_regst_desc)\s*[:{]")
_FIRST_SPARE_ID, _SPARE_IDS_PER_REGST, _MOST_REGSTS = 2**40, 2**16, 2**32


@dataclass(frozen=True, slots=True)
class Regst:
    id: int
    key: str  # its name in its producer
    node: Node
    producer: int
    consumers: tuple[int, ...]

    @property
    def is_ctrl(self) -> bool:
        return self.node.child("regst_desc_type").has("ctrl_regst_desc")

    @property
    def is_guard(self) -> bool:
        return self.key == schema.GUARD_KEY and self.is_ctrl


@dataclass(frozen=True)
class PlanDocument:
    document: Document
    legacy: bool  # the 2018 layout
    tasks: dict[int, Node]
    regsts: dict[int, Regst]
    attributes: dict[int, Node]  # each task's op_attribute; the 2018 layout has none

    @property
    def blocks(self) -> Node:
        return self.document.root.child("block_chunk_list")

    def blocks_by_id(self) -> dict[int, Node]:
        """Every regst's block is among them."""
        blocks = _by_id(self.blocks.children("mem_block"), "mem_block_id")
        for regst in self.regsts.values():
            if (block_id := required(regst.node, "mem_block_id")) not in blocks:
                raise InputError(f"{regst.node.place}: block {block_id} of regst {regst.id} is not in the Plan")
        return blocks

    def spare_ids(self, taken: Iterable[int]) -> Iterator[int]:
        """Ids for new regsts or blocks.

        They must be unique in the process, and OneFlow gives the numbers after this Plan's to its next graph. So
        each Plan gets a range of its own, far above OneFlow's counters, which its first regst picks.
        """
        start = 0 if self.legacy else _FIRST_SPARE_ID + min(self.regsts) % _MOST_REGSTS * _SPARE_IDS_PER_REGST
        return count(max(start, max(taken, default=-1) + 1))


def parse_plan(origin: Origin) -> PlanDocument:
    document: Document
    data = origin.rewritten or origin.data
    if origin.format_id == BINARY.id:
        probe = BinaryDocument(data, schema.LAYOUT_PROBE, "Plan")
        legacy = probe.root.child("task").has("task_set_info")
        document = BinaryDocument(data, schema.LEGACY if legacy else schema.MODERN, "Plan")
    else:
        legacy = not _MODERN_FIELD.search(start := text_start(data)) and bool(_LEGACY_FIELD.search(start))
        document = TextDocument(data, schema.LEGACY if legacy else schema.MODERN, "Plan")
    tasks = _by_id(document.root.children("task"), "task_id")
    if not legacy and not document.root.has("block_chunk_list"):
        raise InputError(f"no block_chunk_list follows its {len(tasks):,} tasks: the file is cut off")
    return PlanDocument(document, legacy, tasks, _regsts(tasks), {} if legacy else _attributes(document.root, tasks))


def required(node: Node, name: str) -> int:
    if not node.has(name):
        raise InputError(f"{node.place}: the field {name} of a OneFlow Plan is missing")
    return int(node.get(name))


def _by_id(nodes: Iterable[Node], field: str) -> dict[int, Node]:
    found: dict[int, Node] = {}
    for node in nodes:
        if found.setdefault(required(node, field), node) is not node:
            raise InputError(f"{node.place}: {field} {node.get(field)} appears twice")
    return found


def _attributes(root: Node, tasks: dict[int, Node]) -> dict[int, Node]:
    by_name = {
        (job.get("key"), entry.get("key")): entry.child("value")
        for job in root.children("job_id2op_attribute_ref_table")
        for entry in job.child("value").children("op_name2op_attribute")
    }
    attributes = {}
    for task_id, task in tasks.items():
        kernel = task.child("exec_sequence", "exec_node", "kernel_conf")
        reference = (task.get("job_id"), kernel.get("op_attribute_ref"))
        attributes[task_id] = by_name.get(reference) or kernel.child("op_attribute")
    return attributes


def _regsts(tasks: dict[int, Node]) -> dict[int, Regst]:
    produced: dict[int, tuple[int, Node]] = {}
    for task_id, task in tasks.items():
        for entry in task.children("produced_regst_desc"):
            regst_id = required(entry.child("value"), "regst_desc_id")
            if produced.setdefault(regst_id, (task_id, entry))[1] is not entry:
                raise InputError(f"{entry.place}: regst {regst_id} has two writers")
    # Both ends list each edge. Should they differ, a consumer that only one lists must still be kept safe.
    consumers = {key: entry.child("value").values("consumer_task_id") for key, (_, entry) in produced.items()}
    for task_id, task in tasks.items():
        for entry in task.children("consumed_regst_desc_id"):
            for regst_id in entry.child("value").values("regst_desc_id"):
                if regst_id not in consumers:
                    raise InputError(f"{entry.place}: no task produces regst {regst_id}; is the file cut off?")
                consumers[regst_id].append(task_id)
    regsts = {}
    for regst_id, (task_id, entry) in sorted(produced.items()):
        for missing in sorted(set(consumers[regst_id]).difference(tasks))[:1]:
            raise InputError(f"{entry.place}: there is no consumer task {missing}; is the file cut off?")
        readers = tuple(sorted(set(consumers[regst_id])))
        regsts[regst_id] = Regst(regst_id, entry.get("key", ""), entry.child("value"), task_id, readers)
    return regsts
