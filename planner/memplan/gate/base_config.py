"""The models that the configuration listed at an earlier commit, and how a change has loosened their limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from memplan.formats.files import decode_text
from memplan.gate.config import FILE_NAME, PYPROJECT, Config, config_of_text
from memplan.gate.entries import ModelEntry, Tolerance
from memplan.gate.projects import baseline_suffix, display_path, entry_of_table, relative_path
from memplan.gate.revisions import file_at, git_names
from memplan.model.options import EACH_MEMORY, Capacity
from memplan.model.wording import memory_words
from memplan.util.errors import located, quoted


def entries_at(commit: str, path: Path) -> list[ModelEntry]:
    """Those that had a baseline. The baselines tell what the patterns matched, even in a submodule."""
    if (config := _config_at(commit, path)) is None:
        return []
    root = path.parent
    listing = ("--literal-pathspecs", "ls-tree", "-r", "-z", "--name-only", commit, "--", config.baselines)
    baselines = [root / name for name in git_names(root, *listing) or ()]
    return [
        replace(entry_of_table(model), path=display_path(root / file), baseline=Path(display_path(baseline)))
        for model in config.models
        for file, baseline in _files_of_table(config, model, baselines)
    ]


def _config_at(commit: str, path: Path) -> Config | None:
    """The change may have moved it between memplan.toml and pyproject.toml."""
    usual = (FILE_NAME, PYPROJECT)
    for file in map(path.with_name, usual if path.name in usual else [path.name]):
        if (origin := file_at(commit, file)) is not None:
            with located(origin.name):
                if config := config_of_text(decode_text(origin.data), file):
                    return config
    return None


def _files_of_table(config: Config, model: Mapping[str, Any], baselines: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    root, suffix = config.path.parent, baseline_suffix(model.get("name"))
    if "baseline" in model:
        yield model["path"][0], root / model["baseline"]
        return
    for baseline in baselines:
        if (name := relative_path(baseline, root / config.baselines)).endswith(suffix):
            file = Path(*(".." if part == "__" else part for part in Path(name.removesuffix(suffix)).parts))
            if _is_listed(file, model["path"], root) and not _is_listed(file, model.get("exclude", ()), root):
                yield file.as_posix(), baseline


def _is_listed(file: Path, patterns: Sequence[str], root: Path) -> bool:
    return any(_matches(file.parts, Path(relative_path(root / pattern, root)).parts) for pattern in patterns)


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (parts and pattern):
        return not parts and not pattern
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])) and _matches(parts[1:], pattern[1:])


def describe_loosening(old: ModelEntry, new: ModelEntry, needed: Mapping[str, int]) -> Iterator[str]:
    """A phrase for each way in which `new` lets through what `old` would have stopped."""
    for memory in needed:
        before, after = _limit(old.capacity, memory), _limit(new.capacity, memory)
        if before is not None and (after is None or after > before):
            subject = "the capacity" if len(needed) == 1 else f"the capacity of {memory_words(memory, needed)}"
            yield f"{subject} was {before:,} B, and is now {'not set' if after is None else f'{after:,} B'}"
    if any(new.tolerance.allowed(size) > old.tolerance.allowed(size) for size in needed.values()):
        yield f"the tolerance was {_tolerance_text(old.tolerance)}, and is now {_tolerance_text(new.tolerance)}"
    if (target := old.options.get("target")) and not new.options.get("target"):
        yield f"the target was {quoted(target)}, and is now not set"
    if old.as_is and not new.as_is:
        yield "as_is was on, and is now off"


def _limit(capacity: Capacity, memory: str) -> int | None:
    limit = capacity.get(memory, capacity.get(EACH_MEMORY)) if isinstance(capacity, Mapping) else capacity
    return None if limit is None else int(limit)


def _tolerance_text(tolerance: Tolerance) -> str:
    return f"{float(tolerance.share * 100):g}%" if tolerance.share else f"{tolerance.bytes:,} B"
