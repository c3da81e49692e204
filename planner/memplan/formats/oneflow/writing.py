"""Our plan, written into the OneFlow Plan that it was made from."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from memplan.errors import OutputError
from memplan.formats.oneflow import schema
from memplan.formats.oneflow.document import PlanDocument, Regst
from memplan.formats.oneflow.regsts import BODY_ALIGNMENT, LEGACY_ALIGNMENT
from memplan.formats.proto.schema import Node
from memplan.model.plans import NOT_SHARED, Plan
from memplan.units import round_up

_CTRL_TABLE = "ctrl_regst_desc_id2producer_task_id"


def write_back(plan: Plan, target: PlanDocument) -> bytes:
    _check_expressible(plan, target)
    kept = {register.id for register in plan.graph.registers}
    stale = [regst for regst in target.regsts.values() if str(regst.id) not in kept]
    if target.legacy:
        _write_colours(plan, target)
        _write_ctrl_regsts(plan, target, stale, None)
    else:
        blocks = _Blocks(target)
        _write_blocks(plan, target, blocks)
        blocks.dropped.update(regst.node.get("mem_block_id") for regst in stale)
        _write_ctrl_regsts(plan, target, stale, blocks)
        blocks.finish()
    return target.document.serialize()


def _check_expressible(plan: Plan, target: PlanDocument) -> None:
    alignment = LEGACY_ALIGNMENT if target.legacy else BODY_ALIGNMENT
    if plan.graph.execution != "pipelined":
        raise OutputError(f"OneFlow runs pipelined, so a {plan.graph.execution} plan would be unsafe in it")
    if plan.graph.alignment % alignment:
        raise OutputError(f"OneFlow needs an alignment that is a multiple of {alignment}")
    if target.legacy and plan.options.mode != "blocks":
        raise OutputError("a 2018 Plan has no offsets; plan it with --mode blocks")


def _write_colours(plan: Plan, target: PlanDocument) -> None:
    for name, placement in plan.placements.items():
        node = target.regsts[int(name)].node
        if node.get("mem_shared_id", NOT_SHARED) != placement.mem_shared_id:
            node.set("mem_shared_id", placement.mem_shared_id)


class _Blocks:
    """Changes to the list of blocks. They are gathered first, since chunk offsets depend on all of them."""

    def __init__(self, target: PlanDocument) -> None:
        self.listing = target.blocks
        self.old = target.blocks_by_id()
        self.spare_ids = count(max(self.old, default=-1) + 1)
        self.resized: dict[int, int] = {}
        self.dropped: set[int] = set()
        self.added: list[dict[str, Any]] = []

    def claim(self, old_id: int, size: int) -> int:
        """The old block if it is still free, or else a new one like it."""
        if old_id not in self.resized:
            self.resized[old_id] = size
            return old_id
        model = self.old[old_id]
        mem_case = model.child("mem_case")
        block = _copied(model, "machine_id", "enable_reuse_mem", "chunk_id", "thrd_id_hint")
        block["mem_case"] = _copied(mem_case, "device_type", "device_id")
        return self.add({**block, "job_id": model.values("job_id"), "mem_size": size})

    def add(self, block: dict[str, Any]) -> int:
        block_id = next(self.spare_ids)
        self.added.append({"mem_block_id": block_id, **block})
        return block_id

    def finish(self) -> None:
        self.dropped -= self.resized.keys()
        chunk_sizes: dict[int, int] = defaultdict(int)
        for block_id, block in self.old.items():
            if block_id in self.dropped:
                continue
            size = self.resized.get(block_id, block.get("mem_size", 0))
            block.set("mem_size", size)
            if (chunk := block.get("chunk_id", -1)) != -1:
                block.set("chunk_offset", chunk_sizes[chunk])
                chunk_sizes[chunk] += size
        self.listing.remove("mem_block", [i for i, key in enumerate(self.old) if key in self.dropped])
        for content in self.added:
            if (chunk := content.get("chunk_id", -1)) != -1:
                content["chunk_offset"] = chunk_sizes[chunk]
                chunk_sizes[chunk] += content["mem_size"]
            self.listing.add("mem_block", content)
        for chunk in self.listing.children("chunk"):
            chunk.set("mem_size", chunk_sizes[chunk.get("chunk_id")])


def _copied(node: Node, *names: str) -> dict[str, Any]:
    return {name: node.get(name) for name in names if node.has(name)}


def _write_blocks(plan: Plan, target: PlanDocument, blocks: _Blocks) -> None:
    members = defaultdict(list)
    for register in plan.graph.registers:
        if (placement := plan.placements[register.id]).mem_shared_id != NOT_SHARED:
            members[placement.mem_shared_id].append((register, placement, target.regsts[int(register.id)].node))
    for _, block in sorted(members.items()):
        start = min(placement.offset for _, placement, _ in block)
        end = max(at.offset + round_up(register.bytes, plan.graph.alignment) for register, at, _ in block)
        old_ids = [node.get("mem_block_id") for _, _, node in block]
        block_id = blocks.claim(next((i for i in old_ids if i not in blocks.resized), old_ids[0]), end - start)
        blocks.dropped.update(old_ids)
        for register, placement, node in block:
            node.set("mem_block_id", block_id)
            node.set("mem_block_offset", placement.offset - start)
            if register.may_overwrite and placement.overwrites is None:
                node.remove("inplace_consumed_regst_desc_id", [0])


def _wanted_ctrl_regsts(plan: Plan, spare_ids: Iterator[int]) -> Iterator[tuple[int, str, int, list[int]]]:
    """The id, key, producer and consumers of each new regst."""
    guards: dict[int, list[int]] = defaultdict(list)
    for ctrl in plan.ctrl_registers:
        if ctrl.lag == 0:
            regst_id = next(spare_ids)
            yield regst_id, f"out_ctrl_{regst_id}", int(ctrl.source), [int(ctrl.target)]
        else:
            # A producer cannot run again until its consumers hand the regst back: that is the wait.
            guards[int(ctrl.target)].append(int(ctrl.source))
    for producer, consumers in guards.items():
        yield next(spare_ids), schema.GUARD_KEY, producer, consumers


def _write_ctrl_regsts(plan: Plan, target: PlanDocument, stale: list[Regst], blocks: _Blocks | None) -> None:
    stale_ids = {regst.id for regst in stale}
    for producer in {regst.producer for regst in stale}:
        task = target.tasks[producer]
        ids = [entry.child("value").get("regst_desc_id") for entry in task.children("produced_regst_desc")]
        task.remove("produced_regst_desc", [i for i, key in enumerate(ids) if key in stale_ids])
    new_inputs: dict[int, list[int]] = {consumer: [] for regst in stale for consumer in regst.consumers}
    producers = {}
    for regst_id, key, producer, consumers in _wanted_ctrl_regsts(plan, count(max(target.regsts) + 1)):
        task = target.tasks[producer]
        regst = _ctrl_regst(regst_id, task, consumers, blocks)
        task.add("produced_regst_desc", {"key": key, "value": regst})
        producers[regst_id] = producer
        for consumer in consumers:
            new_inputs.setdefault(consumer, []).append(regst_id)
    for consumer, added in new_inputs.items():
        _edit_ctrl_inputs(target.tasks[consumer], stale_ids, added)
    # A text dump is made before this table is filled in, and OneFlow fills it in later.
    if not target.legacy and target.document.root.has("ctrl_regst_desc_info"):
        table = target.document.root.child("ctrl_regst_desc_info")
        rows = table.children(_CTRL_TABLE)
        table.remove(_CTRL_TABLE, [i for i, row in enumerate(rows) if row.get("key") in stale_ids])
        for regst_id, producer in producers.items():
            table.add(_CTRL_TABLE, {"key": regst_id, "value": producer})


def _ctrl_regst(regst_id: int, producer: Node, consumers: list[int], blocks: _Blocks | None) -> dict[str, Any]:
    host: dict[str, Any] = {"device_type": schema.CPU, "device_id": 0}
    regst = {
        "regst_desc_id": regst_id,
        "producer_task_id": producer.get("task_id"),
        "consumer_task_id": consumers,
        "min_register_num": 1,
        "max_register_num": 1,
        "register_num": 1,
        "mem_case": host if blocks else {"host_mem": {}},
        "regst_desc_type": {"ctrl_regst_desc": {}},
    }
    if blocks is None:
        return regst | {"enable_mem_sharing": False, "mem_shared_id": NOT_SHARED}
    block = {
        "job_id": [producer.get("job_id", 0)],
        "machine_id": producer.get("machine_id", 0),
        "mem_case": host,
        "enable_reuse_mem": False,
        "mem_size": 0,
        "thrd_id_hint": producer.get("thrd_id", -1),
    }
    return regst | {"enable_reuse_mem": False, "mem_block_id": blocks.add(block), "mem_block_offset": 0}


def _edit_ctrl_inputs(task: Node, stale_ids: set[int], added: list[int]) -> None:
    entries = task.children("consumed_regst_desc_id")
    index = next((i for i, entry in enumerate(entries) if entry.get("key") == schema.CTRL_INPUT_KEY), None)
    if index is None:
        if added:
            task.add("consumed_regst_desc_id", {"key": schema.CTRL_INPUT_KEY, "value": {"regst_desc_id": added}})
        return
    id_set = entries[index].child("value")
    ids = id_set.values("regst_desc_id")
    if not added and stale_ids.issuperset(ids):
        task.remove("consumed_regst_desc_id", [index])
        return
    id_set.remove("regst_desc_id", [i for i, key in enumerate(ids) if key in stale_ids])
    for regst_id in added:
        id_set.add("regst_desc_id", regst_id)
