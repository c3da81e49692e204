"""Small files that ask for much."""

import gzip
import io
import json
import zipfile

import onnx

from onnx_models import model
from paddle_programs import Pir, legacy_op, save_legacy, tensor


def gzipped(start, filler, mebibytes):
    """Members may follow each other, so one is packed and repeated."""
    return gzip.compress(start) + gzip.compress(filler * (2**20 // len(filler))) * mebibytes


def archive_that_declares(size):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/models/model.json", "{}")
        archive.filelist[0].file_size = size
    return packed.getvalue()


def functions(levels, calls, payload=0):
    text = "g (float[1] x) => (float[1] y) { y = mine.F0(x) }"
    for level in range(levels):
        callee = f"mine.F{level + 1}" if level + 1 < levels else "Relu"
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        text += f'\n<domain: "mine", opset_import: ["": 18, "mine": 1]> F{level} (v0) => (v{calls}) {{ {body} }}'
    made = model(text)
    made.functions[-1].node[0].doc_string = "x" * payload
    return made.SerializeToString()


def graph_file(register=(), **keys):
    return json.dumps({"inputs": ["x"], "registers": [{"id": "x", **(register or {"bytes": 1})}], "tasks": [], **keys})


def nested_lists(depth):
    return "[" * depth + "]" * depth


def nested_branches(folder, depth):
    blocks = [({}, [legacy_op("conditional_block", {"Cond": "c"}, {}, sub_block=level + 1)]) for level in range(depth)]
    blocks[0][0]["c"] = [1]
    return save_legacy(folder, *blocks, ({}, []))


def doubling_vectors(folder):
    program = Pir()
    value = program.data("x", tensor(1))
    for _ in range(60):
        value = program.op("0.combine", [value, value], tensor(1))
    return program.save(folder).read_bytes()


def wide_weight():
    made = model("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    made.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2**62] * 300_000)
    return made.SerializeToString()
