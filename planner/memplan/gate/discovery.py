"""The models under a folder, and the settings that each needs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from memplan.formats.files import read_origin
from memplan.formats.registry import ModelFile, all_formats, detect
from memplan.gate.config import BASELINES, Config
from memplan.gate.projects import display_path
from memplan.gate.revisions import git_names
from memplan.model.options import EACH_MEMORY
from memplan.model.source import check_bindings
from memplan.util.errors import InputError, listed, log_text

# A file with one of these is mostly something else.
COMMON_SUFFIXES = (".json", ".csv", ".pb", ".txt", ".c", ".cc", ".cpp", ".h", ".hpp", ".inc")
_MOST_BYTES_TO_INSPECT = 1 << 26
_NEVER_SEARCHED = (BASELINES, "node_modules", "site-packages")


def find_models(root: Path) -> list[str]:
    """Files that look like models, leaving out what git ignores."""
    names = (name for name in files_under(root) if not any(map(_is_skipped, Path(name).parts)))
    return sorted(name for name in set(names) if _looks_like_a_model(root / name))


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in _NEVER_SEARCHED


def files_under(root: Path) -> Iterator[str]:
    with suppress(InputError):
        if (listing := git_names(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")) is not None:
            yield from listing
            return
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _is_skipped(name)]
        yield from (Path(folder, name).relative_to(root).as_posix() for name in names)


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _looks_like_a_model(path: Path) -> bool:
    suffix = suffix_of(path.name)
    formats = [known for known in all_formats() if known.read and suffix in known.suffixes]
    if not formats or not path.is_file():
        return False
    if suffix not in COMMON_SUFFIXES:
        return True
    try:
        data = read_origin(path).data if path.stat().st_size <= _MOST_BYTES_TO_INSPECT else b""
        return any(known.is_model(data) and detect(data) is known for known in formats)
    except InputError:
        return False


def settings_of_models(config: Config, paths: Sequence[str], given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By path. Each dimension goes to the models that have it, and the other options go to all."""
    options, usual = {name: value for name, value in given.items() if name not in ("dims", "threads")}, config.defaults
    dims = {**usual.get("dims", {}), **given.get("dims", {})}
    bindings = check_bindings(dims, *(given.get(key, usual.get(key)) for key in ("shapes", "sizes")))
    if list(options.get("capacity", ())) == [EACH_MEMORY]:
        options["capacity"] = options["capacity"][EACH_MEMORY]
    settings, errors, used = {}, [], set[str]()
    for path in paths:
        try:
            own = _own_dims(ModelFile(display_path(config.path.parent / path), bindings))
            settings[path] = ({} if own == usual.get("dims", {}) else {"dims": own}) | options
            used.update(own)
        except InputError as error:
            errors.append(log_text(f"- {error}"))
    if errors:
        raise InputError("\n".join(["nothing was written; fix these, or name only the models that you want:", *errors]))
    if unused := [name for name in given.get("dims", ()) if name not in used]:
        raise InputError(f"--dim: no model has a dimension named {listed(unused)}")
    return settings


def _own_dims(model: ModelFile) -> dict[str, int]:
    """Those that the model has, since a loader refuses any others. Raises if it cannot be loaded."""
    dims = model.bindings.dims
    errors = []
    for count in range(len(dims), -1, -1):
        for names in combinations(dims, count):
            try:
                model.graph(dims=(own := {name: dims[name] for name in names}))
                return own
            except InputError as error:
                errors.append(error)
    raise errors[0]
