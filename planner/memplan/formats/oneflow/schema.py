"""The fields of a OneFlow Plan that bear on memory."""

from memplan.formats.proto.schema import BOOL, INT, STRING, Field, Schema

CPU, CUDA = 1, 2
DEVICE_TYPES = {"kInvalidDevice": 0, "kCPU": CPU, "kCUDA": CUDA, "kMockDevice": 3, "kMeta": 4}
DEVICE_TYPES |= {"kMLU": 5, "kNPU": 6, "kXPU": 7}

# Those that planning tells apart. A Plan has more.
TASK_TYPES = {"kNormalForward": 1, "kDeviceTick": 27, "kPack": 30, "kAcc": 33, "kSliceBoxing": 57}

_DATA_TYPES = (
    (1, "kChar", "int8"),
    (2, "kFloat", "float32"),
    (3, "kDouble", "float64"),
    (4, "kInt8", "int8"),
    (5, "kInt32", "int32"),
    (6, "kInt64", "int64"),
    (7, "kUInt8", "uint8"),
    (9, "kFloat16", "float16"),
    (11, "kBFloat16", "bfloat16"),
    (12, "kBool", "bool"),
    (13, "kUInt16", "uint16"),
    (14, "kUInt32", "uint32"),
    (15, "kUInt64", "uint64"),
    (16, "kUInt128", "uint128"),
    (17, "kInt16", "int16"),
    (18, "kInt128", "int128"),
    (19, "kComplex32", "complex32"),
    (20, "kComplex64", "complex64"),
    (21, "kComplex128", "complex128"),
)
DTYPES = {code: dtype for code, _, dtype in _DATA_TYPES}
HOST_OBJECT_TYPES = {"kOFRecord": 8, "kTensorBuffer": 10}
_DATA_TYPE_CODES = {name: code for code, name, _ in _DATA_TYPES} | HOST_OBJECT_TYPES

GUARD_KEY = "out_ctrl_shared_mem_safe_guard"
CTRL_INPUT_KEY = "in_ctrl"


def _many(number: int, kind: str) -> Field:
    return Field(number, kind, repeated=True)


def _map_entry(key: str, value: str) -> dict[str, Field]:
    return {"key": Field(1, key), "value": Field(2, value)}


_TASK_IDS = {"machine_id": Field(2, INT), "thrd_id": Field(3, INT), "task_id": Field(4, INT)}
_REGST = {
    "regst_desc_id": Field(1, INT),
    "producer_task_id": Field(2, INT),
    "consumer_task_id": _many(3, INT),
    "min_register_num": Field(4, INT),
    "max_register_num": Field(5, INT),
    "register_num": Field(6, INT),
    "mem_case": Field(7, "MemCase"),
    "regst_desc_type": Field(8, "RegstType"),
}
_COMMON: Schema = {
    "Empty": {},
    "Shape": {"dim": _many(1, INT)},
    "TaskSet": {"chain_id": Field(4, INT), "order_in_graph": Field(5, INT)},
    "Produced": _map_entry(STRING, "Regst"),
    "Consumed": _map_entry(STRING, "IdSet"),
    "IdSet": {"regst_desc_id": _many(1, INT)},
    "NamedBlob": {"lbi": Field(1, "BlobName"), "blob_desc": Field(2, "Blob")},
    "BlobName": {"op_name": Field(1, STRING), "blob_name": Field(2, STRING)},
}

# 0.9 and 1.0 differ only in where a task's chain and rank stand, so one schema reads both.
MODERN: Schema = {
    **_COMMON,
    "Plan": {
        "task": _many(1, "Task"),
        "block_chunk_list": Field(2, "BlockList"),
        "job_confs": Field(4, "Jobs"),
        "ctrl_regst_desc_info": Field(6, "CtrlInfo"),
        "job_id2op_attribute_ref_table": _many(7, "RefTableEntry"),
    },
    "Task": {
        **_TASK_IDS,
        "task_type": Field(1, INT, enum=TASK_TYPES),
        "job_id": Field(5, INT),
        "task_set_info": Field(6, "TaskSet"),
        "exec_sequence": Field(7, "ExecSequence"),
        "produced_regst_desc": _many(8, "Produced"),
        "consumed_regst_desc_id": _many(9, "Consumed"),
        "all_register_num_eq_one_hint": Field(10, BOOL),
        "chain_id": Field(20, INT),
        "order_in_chain": Field(21, INT),
    },
    "Regst": {
        **_REGST,
        "enable_reuse_mem": Field(9, BOOL),
        "mem_block_id": Field(10, INT),
        "mem_block_offset": Field(11, INT),
        "separated_header_mem_block_id": Field(12, INT),
        "inplace_consumed_regst_desc_id": Field(13, INT),
        "force_inplace_consumed_regst_desc_id": Field(15, INT),
        "variable_op_name": Field(16, STRING),
    },
    "RegstType": {"data_regst_desc": Field(1, "DataRegst"), "ctrl_regst_desc": Field(3, "Empty")},
    "DataRegst": {"lbi2blob_desc": _many(1, "NamedBlob"), "time_shape": Field(3, "Shape")},
    "Blob": {"shape": Field(1, "Shape"), "data_type": Field(3, INT, enum=_DATA_TYPE_CODES)},
    "MemCase": {
        "device_type": Field(1, INT, enum=DEVICE_TYPES),
        "device_id": Field(2, INT),
        "pinned_device_type": Field(3, INT, enum=DEVICE_TYPES),
        "pinned_device_id": Field(4, INT),
    },
    "BlockList": {"mem_block": _many(1, "Block"), "chunk": _many(2, "Chunk")},
    "Block": {
        "mem_block_id": Field(1, INT),
        "job_id": _many(2, INT),
        "machine_id": Field(3, INT),
        "mem_case": Field(4, "MemCase"),
        "enable_reuse_mem": Field(5, BOOL),
        "chunk_id": Field(6, INT),
        "chunk_offset": Field(7, INT),
        "mem_size": Field(8, INT),
        "thrd_id_hint": Field(9, INT),
    },
    "Chunk": {"chunk_id": Field(1, INT), "mem_size": Field(5, INT)},
    "CtrlInfo": {"ctrl_regst_desc_id2producer_task_id": _many(6, "CtrlProducer")},
    "CtrlProducer": _map_entry(INT, INT),
    "Jobs": {"job_id2job_conf": _many(1, "JobEntry")},
    "JobEntry": _map_entry(INT, "Job"),
    "Job": {"job_name": Field(1, STRING), "train_conf": Field(3, "Training")},
    "Training": {"loss_lbn": _many(2, STRING), "loss_grad_lbn": _many(6, STRING)},
    "ExecSequence": {"exec_node": _many(1, "ExecNode")},
    "ExecNode": {"kernel_conf": Field(1, "Kernel"), "bn_in_op2regst_desc_id": _many(2, "Binding")},
    "Binding": _map_entry(STRING, INT),
    "Kernel": {"op_attribute": Field(9, "OpAttribute"), "op_attribute_ref": Field(10, STRING)},
    "RefTableEntry": _map_entry(INT, "RefTable"),
    "RefTable": {"op_name2op_attribute": _many(1, "OpEntry")},
    "OpEntry": _map_entry(STRING, "OpAttribute"),
    "OpAttribute": {"op_conf": Field(50, "Op"), "arg_modifier_signature": Field(101, "Modifiers")},
    "Modifiers": {"ibn2input_blob_modifier": _many(1, "ModifierEntry")},
    "ModifierEntry": _map_entry(STRING, "Modifier"),
    "Modifier": {"is_mutable": Field(1, BOOL)},
    "Op": {
        "name": Field(1, STRING),
        "ctrl_in_op_name": _many(7, STRING),
        "variable_conf": Field(122, "Empty"),
        "input_conf": Field(137, "Empty"),
        "output_conf": Field(138, "Empty"),
        "user_conf": Field(199, "UserOp"),
    },
    "UserOp": {"op_type_name": Field(1, STRING)},
}

LEGACY: Schema = {
    **_COMMON,
    "Plan": {"task": _many(1, "Task")},
    "Task": {
        **_TASK_IDS,
        "task_set_info": Field(5, "TaskSet"),
        "produced_regst_desc": _many(7, "Produced"),
        "consumed_regst_desc_id": _many(8, "Consumed"),
    },
    "Regst": {**_REGST, "enable_mem_sharing": Field(9, BOOL), "mem_shared_id": Field(10, INT)},
    "RegstType": {
        "normal_regst_desc": Field(1, "DataRegst"),
        "record_regst_desc": Field(2, "Empty"),
        "ctrl_regst_desc": Field(3, "Empty"),
    },
    "DataRegst": {"lbi2blob_desc": _many(1, "NamedBlob"), "packed_blob_desc": Field(2, "Blob")},
    "Blob": {
        "shape": Field(1, "Shape"),
        "data_type": Field(2, INT, enum=_DATA_TYPE_CODES),
        "has_data_id_field": Field(4, BOOL),
        "has_col_num_field": Field(5, BOOL),
    },
    "MemCase": {"host_mem": Field(1, "Empty"), "device_cuda_mem": Field(2, "Device")},
    "Device": {"device_id": Field(1, INT)},
}

# A task's field 5 is a message in the 2018 layout, and a number in the later ones.
LAYOUT_PROBE: Schema = {"Plan": {"task": _many(1, "Task")}, "Task": {"task_set_info": Field(5, STRING)}}
