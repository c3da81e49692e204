"""Files that people give in place of a model, known by their first bytes, and what to give instead."""

import re
from collections.abc import Iterable

from memplan.util.errors import InputError

_WEIGHTS = "which holds weights but no graph; give the exported model"
_UNPACK = "unpack it, since memplan itself unpacks only a single gzip layer"
_AS_CSV = "this is a spreadsheet; save it as CSV"
_CONVERT = "which memplan does not read; convert it to ONNX or TFLite"

_BY_BYTES = {
    rb".{4}\0{4}\{\s*\"": f"this is a safetensors file, {_WEIGHTS}",
    rb"GGUF": f"this is a GGUF file, {_WEIGHTS}",
    rb"\x93NUMPY": f"this is a NumPy array, {_WEIGHTS}",
    rb"\0{16}.\0{3}\x08": "these are Paddle's weights, with no graph; give the .json or .pdmodel file beside them",
    rb"\x80[\x02-\x05]": "this is a pickle, such as a checkpoint, which memplan never opens; give the exported model",
    rb"\x89HDF\r\n": f"this is an HDF5 file, such as a Keras model, {_CONVERT}",
    rb"\n.{1,2}\n.[\w./-]{1,200}\x12.(?:Placeholder|Const|NoOp)": f"this is a TensorFlow graph, {_CONVERT}",
    rb".{3}\0ORTM": "this is onnxruntime's own format; give the .onnx file that it was made from",
    rb".{3}\0FT\d\d": "these are ExecuTorch's weights, with no graph; give the .pte file beside them",
    rb"\xd0\xcf\x11\xe0": _AS_CSV,
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": f"this file is compressed; {_UNPACK}",
    rb".{257}ustar(?:\0|  \0)": f"this is a tar archive; {_UNPACK}",
}
_BY_TEXT = {
    r"version https://(?:git-lfs|hawser)": "this is a git-LFS pointer, not the file itself; run `git lfs pull`",
    r"/annex/objects/": "this is a git-annex pointer, not the file itself; run `git annex get`",
    r"(?i:<!doctype html|<html)": "this is a web page; download the file itself, not the page that shows it",
    r"/\* Made by memplan, and verified\. Offsets": "this is a header of offsets that memplan wrote. It lacks what "
    "each task reads and writes, so it cannot be verified or planned again; for that, write it with `-o plan.json`",
    r"```": "it starts with a Markdown code fence; remove the lines with ```",
}
_BY_MEMBER = {
    r"data\.pkl$": "this is a pickled checkpoint or TorchScript file, which memplan never opens; "
    "write a .pt2 with torch.export.save(torch.export.export(model, inputs), path)",
    r"^xl/workbook\.|^content\.xml$": _AS_CSV,
    r"\.npy$": f"this is a NumPy archive, {_WEIGHTS}",
    r"^model\.weights\.h5$": f"this is a Keras model, {_CONVERT}",
}


def refuse_look_alike(data: bytes, text_start: str = "") -> None:
    for magic, advice in _BY_BYTES.items():
        if re.match(magic, data, re.DOTALL):
            raise InputError(advice)
    for opening, advice in _BY_TEXT.items():
        if re.match(rf"\s*{opening}", text_start):
            raise InputError(advice)


def refuse_look_alike_zip(members: Iterable[str]) -> None:
    for name in members:
        for pattern, advice in _BY_MEMBER.items():
            if re.search(pattern, name):
                raise InputError(advice)
