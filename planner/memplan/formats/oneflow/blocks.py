"""Offsets and copies, written into a Plan's regsts, blocks and chunks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from memplan.formats.oneflow.document import PlanDocument, Regst
from memplan.formats.oneflow.regsts import main_bytes
from memplan.formats.proto.schema import Node
from memplan.model.graph import Register
from memplan.model.plans import NOT_SHARED, Plan
from memplan.util.units import round_up

_MEM_CASE = ("device_type", "device_id", "pinned_device_type", "pinned_device_id")


class BlockEditor:
    """Changes to the list of blocks. They are gathered first, since chunk offsets depend on all of them."""

    def __init__(self, target: PlanDocument, occupied: set[int]) -> None:
        self.occupied = occupied  # by regsts that stay where they are
        self.listing = target.blocks
        self.old = target.blocks_by_id()
        self.spare_ids = target.spare_ids(self.old)
        self.resized: dict[int, int] = {}
        self.dropped: set[int] = set()
        self.added: list[dict[str, Any]] = []

    def is_free(self, old_id: int) -> bool:
        return old_id not in self.resized and old_id not in self.occupied

    def claim(self, old_id: int, size: int) -> int:
        """The old block if it is still free, or else a new one like it."""
        if self.is_free(old_id):
            self.resized[old_id] = size
            return old_id
        model = self.old[old_id]
        mem_case = model.child("mem_case")
        block = _copy_fields(model, "machine_id", "enable_reuse_mem", "chunk_id", "thrd_id_hint")
        block["mem_case"] = _copy_fields(mem_case, *_MEM_CASE)
        return self.add({**block, "job_id": model.values("job_id"), "mem_size": size})

    def add_private(self, old_id: int, size: int) -> int:
        """A new block for one regst or its header, in the memory of the old one."""
        model = self.old[old_id]
        block = _copy_fields(model, "machine_id", "thrd_id_hint")
        block |= {"job_id": model.values("job_id"), "enable_reuse_mem": False}
        return self.add(block | {"mem_case": _copy_fields(model.child("mem_case"), *_MEM_CASE), "mem_size": size})

    def add(self, block: dict[str, Any]) -> int:
        block_id = next(self.spare_ids)
        self.added.append({"mem_block_id": block_id, **block})
        return block_id

    def finish(self) -> None:
        self.dropped -= self.resized.keys() | self.occupied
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


def _copy_fields(node: Node, *names: str) -> dict[str, Any]:
    return {name: node.get(name) for name in names if node.has(name)}


def block_span(plan: Plan, members: Sequence[Register]) -> range:
    """The bytes of the arena that become one block."""
    starts = [plan.placements[register.id].offset for register in members]
    sizes = (round_up(register.bytes, plan.graph.alignment) for register in members)
    return range(min(starts), max(start + size for start, size in zip(starts, sizes, strict=True)))


def write_shared(plan: Plan, target: PlanDocument, blocks: BlockEditor) -> None:
    members = defaultdict(list)
    for register in plan.graph.registers:
        if (placement := plan.placements[register.id]).mem_shared_id != NOT_SHARED:
            members[placement.mem_shared_id].append((register, placement, target.regsts[int(register.id)].node))
    for _, block in sorted(members.items()):
        span = block_span(plan, [register for register, _, _ in block])
        old_ids = [node.get("mem_block_id") for _, _, node in block]
        block_id = blocks.claim(next((i for i in old_ids if blocks.is_free(i)), old_ids[0]), len(span))
        blocks.dropped.update(old_ids)
        for _, placement, node in block:
            node.set("mem_block_id", block_id)
            node.set("mem_block_offset", placement.offset - span.start)


def write_copies(register: Register, regst: Regst, shares: bool, blocks: BlockEditor) -> None:
    """Makes room for a new register_num. The block that the regst leaves goes too, unless others lie in it."""
    node, copies = regst.node, register.register_num
    if (header := node.get("separated_header_mem_block_id", -1)) in blocks.old:
        blocks.resized[header] = blocks.old[header].get("mem_size", 0) // node.get("register_num", 1) * copies
    if shares:
        return
    old_id = node.get("mem_block_id")
    node.set("mem_block_id", blocks.add_private(old_id, main_bytes(register) * copies))
    node.set("mem_block_offset", 0)
    blocks.dropped.add(old_id)
