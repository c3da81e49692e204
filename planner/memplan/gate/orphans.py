"""Models that have left the configuration. Nothing else would show that they are no longer judged."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from memplan.formats.files import read_origin
from memplan.gate.baseline import is_baseline, load_baseline, parse_baseline
from memplan.gate.config import Config, read_config
from memplan.gate.discovery import files_under
from memplan.gate.entries import ModelEntry
from memplan.gate.projects import display_path, entries_of, repository_root
from memplan.gate.results import ModelResult, total_text
from memplan.gate.revisions import commit_of, git_names
from memplan.util.errors import InputError, quoted

_ORPHANED = "no model in the configuration has this baseline"


def check_orphans(config: Config, entries: Sequence[ModelEntry], update: bool) -> list[ModelResult]:
    """An error for each baseline that has no model. With `update` it is removed, unless its model may be missing."""
    orphans = _find_orphans(config, entries)
    if update and not any(entry.problem for entry in entries):
        return [_remove(path, config) for path in orphans]
    advice = "mend the configuration first" if update else "list the model again, or remove the baseline with --update"
    return [ModelResult(path=display_path(path), error=f"{_ORPHANED}; {advice}", is_orphan=True) for path in orphans]


def _find_orphans(config: Config, entries: Sequence[ModelEntry]) -> list[Path]:
    folder = config.path.parent / config.baselines
    is_own_folder = not config.path.parent.resolve().is_relative_to(os.path.realpath(folder))
    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    found = [path for path in _unclaimed(files, entries) if _holds_a_baseline(path, is_own_folder)]
    return _unclaimed(found, _entries_of_other_configs(config)) if found else []


def _unclaimed(files: Iterable[Path], entries: Iterable[ModelEntry]) -> list[Path]:
    claimed = {_identity(Path(path)) for entry in entries for path in (entry.path, entry.baseline) if path}
    return [path for path in files if _identity(path) not in claimed]


def _identity(path: Path) -> tuple[int, int] | None:
    """Names will not do, since links and file systems that ignore case give one file several."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _holds_a_baseline(path: Path, is_own_folder: bool) -> bool:
    """Where the baselines lie among the project's other files, a whole plan is more likely to be one of those."""
    if not (path.is_file() and (is_own_folder or path.suffix == ".json")):
        return False
    try:
        data = read_origin(path).data
        return is_baseline(data) or (is_own_folder and bool(parse_baseline(data)))
    except InputError:
        return False


def _entries_of_other_configs(config: Config) -> Iterator[ModelEntry]:
    """Several configurations may share one folder of baselines."""
    root = repository_root(config.path.parent)
    paths = {root / name for name in files_under(root) if name.endswith(".toml")}
    for path in paths.union(config.path.parent.glob("*.toml")):
        with suppress(InputError):
            if other := read_config(path):
                yield from entries_of(other)


def _remove(path: Path, config: Config) -> ModelResult:
    name, recorded = display_path(path), ""
    with suppress(InputError):
        recorded = f", which recorded {total_text(load_baseline(path).plan)}"
    try:
        path.unlink()
    except OSError as error:
        return ModelResult(path=name, error=f"{_ORPHANED}, and it cannot be removed: {error.strerror}", is_orphan=True)
    with suppress(OSError):  # at the first folder that is not empty
        for folder in path.relative_to(config.path.parent / config.baselines).parents[:-1]:
            (config.path.parent / config.baselines / folder).rmdir()
    note = f"Removed {name}{recorded}. Its model is no longer checked under that name."
    return ModelResult(path=name, updated=True, notes=(note,), is_orphan=True)


def departed_models(config: Config, revision: str) -> Iterator[str]:
    """Warnings of the models that a revision may have had and that are not here. Git cannot tell if that is meant."""
    root = config.path.parent
    with suppress(InputError):  # each model reports a bad revision
        changes = ("diff", "-z", "--name-only", "--relative", "--no-renames", "--diff-filter=D")
        commit, gone = commit_of(revision, root), set[str]()
        for model in config.models:
            patterns = [f":(glob){pattern}" for pattern in model["path"]]
            patterns += [f":(glob,exclude){pattern}" for pattern in model.get("exclude", ())]
            gone.update(git_names(root, *changes, commit, "--", *patterns) or ())
        for name in sorted(gone):
            if not (root / name).exists():
                shown = display_path(root / name)
                yield f"{quoted(revision)} has the model {shown}, which is gone and so was not judged."
        for entry in git_names(root, "ls-files", "-z", "--stage") or ():
            name = entry.partition("\t")[2]
            if entry.startswith("160000") and not (root / name / ".git").exists() and _may_hold_models(config, name):
                yield f"The submodule {display_path(root / name)} is not checked out, so no model in it was judged."


def _may_hold_models(config: Config, folder: str) -> bool:
    for pattern in (Path(pattern).parts for model in config.models for pattern in model["path"]):
        parts = Path(folder).parts
        leading = pattern[: pattern.index("**")] if "**" in pattern else pattern
        if ("**" in pattern or len(pattern) > len(parts)) and all(map(fnmatchcase, parts, leading)):
            return True
    return False
