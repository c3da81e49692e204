"""A OneFlow Plan's regsts as registers: their sizes, memories and aliases."""

from collections.abc import Mapping
from dataclasses import replace

from memplan.formats.oneflow import schema
from memplan.formats.oneflow.document import PlanDocument, Regst
from memplan.formats.oneflow.tasks import NO_CHAIN, device_of, operator_named, stated_chain
from memplan.formats.proto.schema import Node
from memplan.model.dtypes import tensor_bytes
from memplan.model.graph import Register, Task
from memplan.util.errors import InputError
from memplan.util.units import round_up

BODY_ALIGNMENT = 512
HEADER_ALIGNMENT = 64
LEGACY_ALIGNMENT = 8


def read_registers(plan: PlanDocument, tasks: Mapping[int, Task]) -> dict[int, Register]:
    several_ranks = len({task.get("machine_id", 0) for task in plan.tasks.values()}) > 1
    registers = {}
    for regst in plan.regsts.values():
        try:
            register = _legacy_register(plan, regst, tasks) if plan.legacy else _modern_register(plan, regst, tasks)
        except InputError as error:
            raise InputError(f"{regst.node.place}: regst {regst.id}: {error}") from None
        if not regst.is_ctrl:
            register = _with_copy_range(register, regst)
        if several_ranks:
            rank = plan.tasks[regst.producer].get("machine_id", 0)
            register = replace(register, memory=f"rank{rank}/{register.memory}")
        registers[regst.id] = register
    # An alias has the copies of what it lies on, so neither can change alone.
    for view in [register for register in registers.values() if register.view_of is not None]:
        for key in (int(view.id), int(view.view_of or 0)):
            registers[key] = replace(registers[key], min_register_num=None, max_register_num=None)
    return registers


def header_bytes(shape: tuple[int, ...]) -> int:
    return round_up(8 * len(shape), HEADER_ALIGNMENT)


def main_bytes(register: Register) -> int:
    """What one copy takes of its block. A register whose header lies beside its data has no shape."""
    return register.bytes if register.shape is None else round_up(register.bytes, BODY_ALIGNMENT)


def separate_header_bytes(register: Register) -> int:
    """What one copy takes of its header's block."""
    return header_bytes(register.shape or ())


def _memory(device_type: int, index: int) -> str:
    if device_type == schema.CPU:
        return "cpu"
    names = (name[1:].lower() for name, code in schema.DEVICE_TYPES.items() if code == device_type)
    return f"{next(names, f'device{device_type}')}:{index}"


def _copies(regst: Regst) -> int:
    copies = int(regst.node.get("register_num", 1))
    if copies < 1:
        raise InputError(f"register_num is {copies}, and must be 1 or more")
    return copies


def _with_copy_range(register: Register, regst: Regst) -> Register:
    """A range that leaves no choice, or that the Plan itself breaks, is left out."""
    least, most = regst.node.get("min_register_num", 1), regst.node.get("max_register_num", 1)
    if least == most or not 1 <= least <= register.register_num <= most:
        return register
    return replace(register, min_register_num=least, max_register_num=most)


def tensor_of(blob: Node) -> tuple[tuple[int, ...], str]:
    shape, code = tuple(blob.child("shape").values("dim")), blob.get("data_type")
    if any(extent < 0 for extent in shape):
        raise InputError(f"its shape {list(shape)} has a negative dimension")
    if code in schema.HOST_OBJECT_TYPES.values():
        raise InputError("it holds host objects (kOFRecord, kTensorBuffer), whose size the Plan does not give")
    if code not in schema.DTYPES:
        raise InputError("its data_type is missing or unknown, so it cannot be sized")
    return shape, schema.DTYPES[code]


def _label(data: Node, regst: Regst) -> str:
    name = data.child("lbi2blob_desc", "lbi")
    return f"{name.get('op_name')}/{name.get('blob_name', '')}" if name.has("op_name") else regst.key


def _empty_register(regst: Regst, memory: str) -> Register:
    return Register(
        id=str(regst.id),
        name=regst.key,
        bytes=0,
        memory=memory,
        enable_mem_sharing=False,
        register_num=_copies(regst),
        guard=regst.is_guard,
    )


def _modern_register(plan: PlanDocument, regst: Regst, tasks: Mapping[int, Task]) -> Register:
    mem_case = regst.node.child("mem_case")
    device = (mem_case.get("device_type", schema.CPU), mem_case.get("device_id", 0))
    if regst.is_ctrl:
        return _empty_register(regst, _memory(*device))
    data = regst.node.child("regst_desc_type", "data_regst_desc")
    blobs = data.children("lbi2blob_desc")
    if len(blobs) != 1:
        raise InputError(f"it holds {len(blobs)} blobs, but a regst of OneFlow 0.9 or 1.0 holds exactly one")
    shape, dtype = tensor_of(blobs[0].child("blob_desc"))
    size = tensor_bytes(shape, dtype)
    producer = plan.tasks[regst.producer]
    header = header_bytes(shape)
    is_header_apart = device[0] != schema.CPU or bool(regst.node.get("variable_op_name"))
    inline_header = header > 0 and not is_header_apart
    register = Register(
        id=str(regst.id),
        name=_label(data, regst),
        bytes=header + round_up(size, BODY_ALIGNMENT) if inline_header else size,
        shape=None if inline_header else shape,
        dtype=None if inline_header else dtype,
        memory=_memory(*device),
        register_num=_copies(regst),
        enable_mem_sharing=regst.node.get("enable_reuse_mem", False)
        and is_header_apart
        and _memory(*device) == _memory(*device_of(producer))
        and stated_chain(plan, producer) != NO_CHAIN,
    )
    return _with_alias(register, plan, regst, tasks)


def _with_alias(register: Register, plan: PlanDocument, regst: Regst, tasks: Mapping[int, Task]) -> Register:
    source = regst.node.get("inplace_consumed_regst_desc_id", -1)
    if source == -1:
        return register
    if source not in plan.regsts:
        raise InputError(f"it runs in place on regst {source}, which no task produces")
    writer = tasks[regst.producer]
    still_read = any(
        tasks[other].order_in_graph > writer.order_in_graph or tasks[other].chain_id != writer.chain_id
        for other in plan.regsts[source].consumers
    )
    forced = regst.node.get("force_inplace_consumed_regst_desc_id", -1) != -1
    if forced or (still_read and operator_named(writer.op).views):
        return replace(register, view_of=str(source))
    return replace(register, may_overwrite=(str(source),))


def _legacy_register(plan: PlanDocument, regst: Regst, tasks: Mapping[int, Task]) -> Register:
    mem_case, kind = regst.node.child("mem_case"), regst.node.child("regst_desc_type")
    device = schema.CUDA if mem_case.has("device_cuda_mem") else schema.CPU
    memory = _memory(device, mem_case.child("device_cuda_mem").get("device_id", 0))
    if regst.is_ctrl or kind.has("record_regst_desc"):
        return _empty_register(regst, memory)
    blob = kind.child("normal_regst_desc", "packed_blob_desc")
    shape, dtype = tensor_of(blob)
    size = tensor_bytes(shape, dtype)
    counts = round_up(4 * shape[0], LEGACY_ALIGNMENT) if shape and blob.get("has_col_num_field") else 0
    born = tasks[regst.producer].order_in_graph
    read_next_iteration = any(tasks[other].order_in_graph <= born for other in regst.consumers)
    return Register(
        id=str(regst.id),
        name=_label(kind.child("normal_regst_desc"), regst),
        bytes=round_up(size, LEGACY_ALIGNMENT) + counts if counts else size,
        shape=None if counts else shape,
        dtype=None if counts else dtype,
        memory=memory,
        register_num=_copies(regst),
        enable_mem_sharing=regst.node.get("enable_mem_sharing", False)
        and not read_next_iteration
        and stated_chain(plan, plan.tasks[regst.producer]) != NO_CHAIN,
    )
