"""The entries that a project's configuration names."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from memplan.gate.config import FILE_NAME, PLANNING_KEYS, PYPROJECT, Config, has_memplan_table, read_config
from memplan.gate.entries import ModelEntry, parse_tolerance
from memplan.model.source import Bindings
from memplan.util.errors import InputError, located, quoted


def find_config(given: str | os.PathLike[str] | None) -> Config | None:
    """The file given, or else the nearest from here up to the root of the repository."""
    if given is not None:
        if (config := read_config(Path(given))) is None:
            raise InputError(f"{given}: it has no [tool.memplan]")
        return config
    return nearest_config(Path.cwd())


def nearest_config(start: Path) -> Config | None:
    for folder in (start, *start.parents):
        for path in (folder / FILE_NAME, folder / PYPROJECT):
            if os.path.lexists(path) and (config := read_config(Path(relative_path(path, ".")))):
                return config
        if (folder / ".git").exists():
            break
    return None


def repository_root(folder: Path) -> Path:
    """`folder` itself if it is in none."""
    real = folder.resolve()
    return next((root for root in (real, *real.parents) if (root / ".git").exists()), real)


def unused_settings(config: Config) -> Iterator[str]:
    """Warnings of what the user wrote and may think is in force."""
    pyproject = config.path.with_name(PYPROJECT)
    with suppress(InputError):
        if config.path.name == FILE_NAME and pyproject.is_file() and has_memplan_table(pyproject):
            yield f"[tool.memplan] in {pyproject} is not read, because {config.path} comes first."
    for index, model in enumerate(config.models):
        for pattern in model.get("exclude", ()):
            if (config.path.parent / pattern).is_dir():
                advice = quoted(f"{pattern.rstrip('/')}/**")
                yield f"{config.path}: models[{index}]: exclude: {quoted(pattern)} is a folder; write {advice}."


def relative_path(path: str | Path, start: str | Path) -> str:
    try:
        return os.path.relpath(path, start)
    except ValueError:  # on Windows
        raise InputError(f"{path}: a project can name only files on its own drive") from None


def entries_of(config: Config) -> list[ModelEntry]:
    with located(str(config.path)):
        parse_tolerance(config.defaults.get("tolerance", 0))  # even if every model has its own
    entries: list[ModelEntry] = []
    for index, model in enumerate(config.models):
        with located(f"{config.path}: models[{index}]"):
            entries += _expand_model(config, model)
    uses = Counter(os.path.realpath(entry.baseline) for entry in entries if entry.baseline)
    clash = "two entries have the same baseline; give each its own `name` or `baseline`, or `exclude` the file from one"
    return [replace(e, problem=clash) if e.baseline and uses[os.path.realpath(e.baseline)] > 1 else e for e in entries]


def entry_of_table(model: Mapping[str, Any]) -> ModelEntry:
    """With what all the files of a table have in common."""
    return ModelEntry(
        path="",
        variant=model.get("name"),
        bindings=Bindings(model.get("dims", {}), model.get("shapes", {}), model.get("sizes", {})),
        options={key: value for key, value in model.items() if key in PLANNING_KEYS},
        as_is=model.get("as_is", False),
        capacity=model.get("capacity"),
        tolerance=parse_tolerance(model.get("tolerance", 0)),
    )


def _expand_model(config: Config, model: Mapping[str, Any]) -> Iterator[ModelEntry]:
    root, common = config.path.parent, entry_of_table(model)
    excluded = {file for pattern in model.get("exclude", ()) for file in matching_files(config, pattern)}
    files: dict[str, str | None] = {}
    for pattern in model["path"]:
        found = [file for file in matching_files(config, pattern) if file not in excluded]
        files |= dict.fromkeys(found, None if found == [pattern] else pattern)
        if not found:
            yield replace(common, path=pattern, problem=f"{config.path}: no file matches {quoted(pattern)}")
    for file, matched in files.items():
        baseline = model.get("baseline") or _default_baseline(config, file, common.variant)
        yield replace(common, path=display_path(root / file), pattern=matched, baseline=_normalise(root / baseline))


def matching_files(config: Config, pattern: str) -> list[str]:
    root = config.path.parent
    if os.path.isfile(root / pattern):  # noqa: PTH113 (this one never raises)
        return [_from_root(root / pattern, root)]
    baselines = (root / config.baselines).resolve()
    # Unlike Path.glob, this passes over hidden folders such as .venv. A broken link stays, to be reported.
    found = (root / name for name in glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    files = (path for path in found if not path.is_dir() and not path.parent.resolve().is_relative_to(baselines))
    return sorted(_from_root(path, root) for path in files)


def _default_baseline(config: Config, file: str, variant: str | None) -> Path:
    """The folder of baselines mirrors the project's."""
    inside = Path(*("__" if part == ".." else part for part in Path(file).parts))
    return Path(config.baselines, f"{inside}{baseline_suffix(variant)}")


def baseline_suffix(variant: str | None) -> str:
    return ".json" if variant is None else f".{quote(variant, safe='')}.json"


def _from_root(path: Path, root: Path) -> str:
    name = relative_path(path, root)
    if os.path.realpath((root / name).parent) == os.path.realpath(path.parent):
        return name
    return relative_path(_normalise(path), os.path.realpath(root))


def _normalise(path: Path) -> Path:
    """Without needless steps. `..` after a link does not lead back to where the link lies."""
    short = Path(os.path.normpath(path))
    folder = os.path.realpath(path.parent)
    return short if os.path.realpath(short.parent) == folder else Path(folder, path.name)


def display_path(path: Path) -> str:
    name = _normalise(path).as_posix()
    return "./-" if name == "-" else name
