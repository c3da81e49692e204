"""A first configuration for a project."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from memplan.errors import InputError
from memplan.formats.config import BASELINES, FORMAT_VERSION, toml_value
from memplan.formats.files import read_origin
from memplan.formats.sources import CSV, ONEFLOW_BINARY, ONEFLOW_TEXT, detect
from memplan.gate.revisions import git
from memplan.shapes import ModelFile

_MODEL_SUFFIXES = (".onnx", ".tflite", ".pt2", ".pdmodel")
_OTHER_SUFFIXES = (".json", ".csv", ".pb", ".txt")  # mostly something else
_LARGEST_GUESS = 1 << 26
_NEVER_SEARCHED = (BASELINES, "node_modules", "site-packages")

_PREAMBLE = f"""\
# `memplan check` fails if a model needs more memory than its baseline. `memplan check --update` accepts the change.
format = {FORMAT_VERSION}
baselines = "{BASELINES}"
tolerance = 0  # or "2%", or "4KiB"

# A path may be a glob. A model may also have, among others:
#   dims = {{ batch = 1 }}
#   capacity = "256KiB"
"""


def find_models(root: Path) -> list[str]:
    """Files that look like models, leaving out what git ignores."""
    names = (name for name in files_under(root) if not any(map(_is_skipped, Path(name).parts)))
    return sorted(name for name in set(names) if _looks_like_a_model(root / name))


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in _NEVER_SEARCHED


def files_under(root: Path) -> Iterator[str]:
    try:
        listing = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except InputError:
        listing = None
    if listing and not listing.returncode:
        yield from filter(None, os.fsdecode(listing.stdout).split("\0"))
        return
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _is_skipped(name)]
        yield from (Path(folder, name).relative_to(root).as_posix() for name in names)


def _looks_like_a_model(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    if not path.is_file() or not name.endswith(_MODEL_SUFFIXES + _OTHER_SUFFIXES):
        return False
    if name.endswith(_MODEL_SUFFIXES):
        return True
    try:
        data = read_origin(path).data if path.stat().st_size <= _LARGEST_GUESS else b""
        if name.endswith(".json"):
            ours = b'"registers"' in data and b'"tasks"' in data and b'"memplan_baseline"' not in data
            return ours or b'"base_code"' in data[:200]
        return detect(data) in ((CSV,) if name.endswith(".csv") else (ONEFLOW_TEXT, ONEFLOW_BINARY))
    except InputError:
        return False


def dims_of(path: str, dims: Mapping[str, int], shapes: Mapping[str, Any], sizes: Mapping[str, Any]) -> dict[str, int]:
    """Those of `dims` that the model has, since a loader refuses any others. Raises if it cannot be loaded."""
    model = ModelFile(path, shapes, sizes)
    errors = []
    for count in range(len(dims), -1, -1):
        for names in combinations(dims, count):
            try:
                model.graph(own := {name: dims[name] for name in names})
                return own
            except InputError as error:
                errors.append(error)
    raise errors[0]


def config_text(models: Sequence[Mapping[str, Any]]) -> str:
    tables = ("".join(f"{key} = {toml_value(value)}\n" for key, value in model.items()) for model in models)
    return _PREAMBLE + "".join(f"\n[[models]]\n{table}" for table in tables)
