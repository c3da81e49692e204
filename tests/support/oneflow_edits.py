"""OneFlow Plans in shapes that no sample has: edited from a real one, or laid out as in 2018."""

import gzip
import re
from dataclasses import replace

from google.protobuf import text_format

import memplan
from memplan.formats.oneflow import schema
from memplan.formats.proto.binary import message_class
from places import SAMPLES

ONEFLOW = SAMPLES / "oneflow"


def content(path):
    data = path.read_bytes()
    return gzip.decompress(data) if path.suffix == ".gz" else data


def binary(path):
    return message_class(schema.MODERN, "Plan").FromString(content(path))


def regsts_of(message):
    return {e.value.regst_desc_id: (e.key.decode(), e.value) for t in message.task for e in t.produced_regst_desc}


def block_bytes(path):
    """What OneFlow allocates for a binary Plan on the CPU, read without memplan's reader."""
    return sum(block.mem_size for block in binary(path).block_chunk_list.mem_block)


def with_lifetimes_cut_short(plan):
    """Laid out as if the backward pass read no activation. Indices keep their lives, or kernels would crash."""
    graph = plan.graph
    floats = {r.id for r in graph.registers if r.dtype == "float32" and r.enable_mem_sharing}
    cut = floats.intersection(name for task in graph.tasks if task.role == "forward" for name in task.writes)
    tasks = (
        replace(task, reads=tuple(name for name in task.reads if name not in cut)) if task.role == "backward" else task
        for task in graph.tasks
    )
    return replace(memplan.plan(replace(graph, tasks=tuple(tasks))), graph=graph)


def sample_text(name):
    return content(ONEFLOW / f"{name}.plan.txt.gz").decode()


def parsed(text, layout=schema.MODERN):
    """By protobuf's own text parser. It needs numbers where our schema has enums."""
    enums = {name: code for fields in layout.values() for f in fields.values() for name, code in (f.enum or {}).items()}
    text = re.sub(r": (k[A-Z]\w+)$", lambda match: f": {enums.get(match[1], 0)}", text, flags=re.MULTILINE)
    return text_format.Parse(text, message_class(layout, "Plan")(), allow_unknown_field=True)


def without_guard(text):
    block = r'  produced_regst_desc \{\n    key: "out_ctrl_shared_mem_safe_guard"\n.*?regst_desc_id: (\d+)\n.*?\n  \}\n'
    guard = re.search(block, text, re.DOTALL)
    return text.replace(guard[0], "").replace(f"      regst_desc_id: {guard[1]}\n", "")


def as_version_1(text):
    ranks = r"  task_set_info \{\n    chain_id: (-?\d+)\n    order_in_graph: (\d+)\n  \}\n"
    return re.sub(ranks, r"  chain_id: \1\n  order_in_chain: \2\n", text)


def _legacy_regst(number, producer, consumers, floats, colour):
    readers = "".join(f"consumer_task_id: {task}\n" for task in consumers)
    return f"""produced_regst_desc {{ key: "out_{number}" value {{
regst_desc_id: {number} producer_task_id: {producer}
{readers}register_num: 1 mem_case {{ device_cuda_mem {{ device_id: 0 }} }}
regst_desc_type {{ normal_regst_desc {{ packed_blob_desc {{ shape {{ dim: {floats} }}
data_type: kFloat
has_col_num_field: false }} }} }}
enable_mem_sharing: true mem_shared_id: {colour} }} }}
"""


def legacy_text(colours=(-1, -1, -1, -1, -1)):
    """Five tasks in a chain, each reading the one before. Task 6, a model update, feeds task 1 against the ranks."""
    text = ""
    for task, (floats, colour) in enumerate(zip((100, 10, 50, 5, 25), colours, strict=True), 1):
        text += f"""task {{ task_id: {task} machine_id: 0 thrd_id: 0
task_set_info {{ area_id: 2 chain_id: 7 order_in_graph: {task} }}
{_legacy_regst(task, task, [task + 1], floats, colour)}
consumed_regst_desc_id {{ key: "in" value {{ regst_desc_id: {task - 1 or 6} }} }} }}
"""
    return f"""{text}task {{ task_id: 6 task_set_info {{ area_id: 3 chain_id: 8 order_in_graph: 6 }}
{_legacy_regst(6, 6, [1], 2, -1)}
consumed_regst_desc_id {{ key: "in" value {{ regst_desc_id: 5 }} }} }}
total_mbn_num: 1
"""
