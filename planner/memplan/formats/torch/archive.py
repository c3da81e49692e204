"""The JSON that describes an exported program, and where its weights are stored. Nothing is ever unpickled."""

import importlib
import io
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from memplan.formats import json_values as check
from memplan.formats.files import decode_text
from memplan.formats.inlining import malformed
from memplan.formats.look_alikes import refuse_look_alike_zip
from memplan.formats.torch.weights import WeightStorage
from memplan.util.errors import InputError, listed, located, quoted
from memplan.util.limits import MAX_ARCHIVED_BYTES
from memplan.util.units import MAX_BYTES, format_size

KNOWN_SCHEMA = 8
_LAST_WITH_WHOLE_UNIONS = 2  # up to this version, a union is saved with a null for each member that is not set
_MODEL = re.compile(r"(?:[^/]*/)?(?:models/[^/]+|serialized_exported_program)\.json")
_WEIGHT_INDEX = re.compile(r"(?:[^/]*/)?data/(?:weights/[^/]+_weights|constants/[^/]+_constants)_config\.json")
_PICKLED_STORAGE = re.compile(r"[^/]*/data/[^/]+")
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError, OverflowError)


class TorchProgram(NamedTuple):
    model: Any
    storages: dict[str, WeightStorage]  # by the weight's name in the module, where they are known


def program_in_archive(data: bytes) -> TorchProgram:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            model = _json_in(archive, _model_name(archive.namelist()))
            indexes = filter(_WEIGHT_INDEX.fullmatch, archive.namelist())
            return TorchProgram(model, dict(item for index in indexes for item in _storages_in(archive, index)))
    except _DAMAGE as error:
        raise InputError(f"the zip archive is cut off or damaged: {str(error)[:200]}") from None


def _json_in(archive: zipfile.ZipFile, name: str) -> Any:
    entry = archive.getinfo(name)
    _check_entry(entry)
    with archive.open(entry) as stream:
        content = stream.read(entry.file_size + 1)
    with located(quoted(name)):
        return check.parse_json(decode_text(content))


def _check_entry(entry: zipfile.ZipInfo) -> None:
    if entry.file_size > MAX_ARCHIVED_BYTES:
        raise InputError(f"{quoted(entry.filename)} unpacks past the limit of {format_size(MAX_ARCHIVED_BYTES)}")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{quoted(entry.filename)} is packed in a way that torch.export.save never uses")


def _storages_in(archive: zipfile.ZipFile, index: str) -> Iterator[tuple[str, WeightStorage]]:
    content, folder = _json_in(archive, index), index.rpartition("/")[0]
    with malformed(quoted(index)):
        payloads = [
            (name, f"{folder}/{payload['path_name']}", payload["use_pickle"])
            for name, payload in content["config"].items()
            if payload.get("tensor_meta")
        ]
    # Weights on the meta device have no data. They all share one empty file, whether they are tied or not.
    filled = {entry.filename for entry in archive.infolist() if entry.file_size}
    files = {path: is_pickled for _, path, is_pickled in payloads if path in filled}
    storages = {path: _pickled_storage(archive, path) if files[path] else WeightStorage(path) for path in files}
    return ((name, storage) for name, path, _ in payloads if (storage := storages.get(path)))


def _pickled_storage(archive: zipfile.ZipFile, path: str) -> WeightStorage | None:
    """A tensor subclass is saved as a zip of its own, whose directory gives the size of each storage inside it."""
    _check_entry(archive.getinfo(path))
    with archive.open(path) as stream, zipfile.ZipFile(stream) as saved:
        parts = [entry for entry in saved.infolist() if _PICKLED_STORAGE.fullmatch(entry.filename)]
    size = sum(part.file_size for part in parts)
    return WeightStorage(tuple(part.CRC for part in parts), min(size, MAX_BYTES)) if size else None


def _model_name(names: list[str]) -> str:
    models = [name for name in names if _MODEL.fullmatch(name)]
    if len(models) > 1:
        raise InputError(f"the archive holds several programs, {listed(models)}; save each by itself")
    if models:
        return models[0]
    refuse_look_alike_zip(names)
    raise InputError("this zip archive has no models/model.json, so torch.export.save did not write it; unpack it")


def program_in_memory(ep: Any) -> TorchProgram:
    """What torch.export.save would write for it, without copying a weight."""
    export = sys.modules.get("torch.export")
    if export is None or not isinstance(ep, export.ExportedProgram):
        raise InputError(f"expected the result of torch.export.export, not {quoted(type(ep).__name__)}")
    try:
        serde = importlib.import_module("torch._export.serde.serialize")
        module = serde.GraphModuleSerializer(ep.graph_signature, []).serialize(ep.graph_module)
        ranges = serde.serialize_range_constraints(ep.range_constraints)
        model = {
            "graph_module": check.parse_json(serde._to_json_bytes(module).decode()),
            "range_constraints": {name: vars(bounds) for name, bounds in ranges.items()},
        }
        weights = {**ep.state_dict, **ep.constants}.items()
        is_tensor = sys.modules["torch"].is_tensor
        found = {name: _storage_in_memory(weight) for name, weight in weights if is_tensor(weight)}
        return TorchProgram(model, {name: storage for name, storage in found.items() if storage})
    except (ImportError, AttributeError, TypeError, RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(f"torch cannot describe the program ({cause}); try torch.export.save, and load that") from None


def _storage_in_memory(weight: Any) -> WeightStorage | None:
    """A storage is known by the address of its object, since on the meta device it has no data."""
    if str(weight.layout) != "torch.strided":
        return None
    if not hasattr(weight, "__tensor_flatten__"):
        return WeightStorage((weight.untyped_storage()._cdata, weight.dtype))
    sizes = {storage._cdata: storage.nbytes() for storage in _inner_storages(weight)}
    return WeightStorage(tuple(sizes), sum(sizes.values()))


def _inner_storages(tensor: Any) -> Iterator[Any]:
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _inner_storages(getattr(tensor, name))
    elif hasattr(tensor, "untyped_storage"):
        yield tensor.untyped_storage()


def schema_of(model: Any) -> int:
    """The major version. A program in memory states none."""
    version = model.get("schema_version", KNOWN_SCHEMA)
    return check.count(version["major"] if isinstance(version, dict) else version)


def in_current_schema(model: Any, schema: int) -> Any:
    """The program of an older version of torch, brought to the layout that the reader expects."""
    if schema <= _LAST_WITH_WHOLE_UNIONS:
        model = _with_plain_unions(model)
    if schema < KNOWN_SCHEMA:
        # These may state a least value of 2 for a size that depends on data, although it can be 0.
        constraints = model.get("range_constraints", {})
        relaxed = {name: {**ends, "min_val": 0} for name, ends in constraints.items() if ends.get("min_val") == 2}
        model = {**model, "range_constraints": constraints | relaxed}
    return model


def _with_plain_unions(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_plain_unions(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _with_plain_unions(item) for key, item in value.items() if item is not None}
    if isinstance(members.get("storage_offset"), int):
        members["storage_offset"] = {"as_int": members["storage_offset"]}
    if isinstance(members.get("as_tensor"), str):
        members["as_tensor"] = {"name": members["as_tensor"]}
    return members or ({"as_none": True} if "as_none" in value else {})
