"""Model tables whose paths are patterns, so that a model which is added beside the others is checked too."""

import glob
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from memplan.formats.registry import all_formats
from memplan.gate.config import Config, toml_value
from memplan.gate.discovery import COMMON_SUFFIXES, suffix_of
from memplan.gate.projects import matching_files
from memplan.gate.revisions import is_ignored
from memplan.util.errors import InputError

Settings = Mapping[str, Any]


def tables_for(config: Config, models: Mapping[str, Settings], taken: Collection[str]) -> Iterator[dict[str, Any]]:
    """`models` are by their path from the configuration. No pattern may match a file that is `taken` already."""
    groups: dict[str, dict[str, Settings]] = defaultdict(dict)
    for path, settings in models.items():
        groups[_pattern_of(path)][path] = settings
    for pattern, group in groups.items():
        matched = set(matching_files(config, pattern))
        strangers = matched - set(group)
        is_exact = matched >= set(group) and matched.isdisjoint(taken) and _are_ignored(config, strangers)
        if is_exact and _will_match_only_models(config, next(iter(group)), models):
            usual = Counter(map(toml_value, group.values())).most_common(1)[0][0]
            settings = next(own for own in group.values() if toml_value(own) == usual)
            group = {path: own for path, own in group.items() if toml_value(own) != usual}
            excluded = [glob.escape(path) for path in sorted({*strangers, *group})]
            yield {"path": pattern, **({"exclude": excluded} if excluded else {}), **settings}
        yield from ({"path": path, **own} for path, own in group.items())


def _pattern_of(name: str) -> str:
    path = PurePosixPath(name)
    suffixes = path.suffixes[-2:] if path.suffix.lower() == ".gz" else path.suffixes[-1:]
    return str(PurePosixPath(glob.escape(str(path.parent)), f"*{glob.escape(''.join(suffixes))}"))


def _are_ignored(config: Config, files: Collection[str]) -> bool:
    """Any other file that was not chosen shows that the folder holds more than the models to check."""
    try:
        return all(is_ignored(config.path.parent / file) for file in files)
    except InputError:  # there is no git
        return False


def _will_match_only_models(config: Config, model: str, models: Collection[str]) -> bool:
    """A suffix such as .json or .cc is trusted only in a folder that is kept for models."""
    suffix, folder = suffix_of(model), PurePosixPath(model).parent
    if suffix not in COMMON_SUFFIXES:
        return any(suffix in known.suffixes for known in all_formats())
    beside = (str(folder / path.name) for path in Path(config.path.parent, folder).iterdir())
    return bool(folder.name) and all(name in models or suffix_of(name) not in COMMON_SUFFIXES for name in beside)
