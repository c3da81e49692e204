"""`memplan init`: a first configuration, or more models in one that exists, and their baselines."""

import glob
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memplan.formats.files import decode_text, read_origin, text_encoding, write_whole
from memplan.gate.checking import NO_TIME_LIMIT, CheckRequest, check_entry
from memplan.gate.config import BASELINES, FILE_NAME, FORMAT_VERSION, PYPROJECT, Config, config_of_text, read_config
from memplan.gate.discovery import find_models, settings_of_models
from memplan.gate.editing import add_exclusion, add_model, table_text
from memplan.gate.entries import ModelEntry
from memplan.gate.orphans import check_orphans
from memplan.gate.patterns import tables_for
from memplan.gate.projects import display_path, entries_of, matching_files, nearest_config, relative_path
from memplan.gate.protection import guard_baselines
from memplan.gate.results import CheckResult, Setup
from memplan.util.errors import InputError, OutputError, listed, located

_PREAMBLE = f"""\
# `memplan check` fails if a model needs more memory than its baseline. `memplan check --update` accepts the change.
format = {FORMAT_VERSION}
baselines = "{BASELINES}"
tolerance = 0  # or "2%", or "4K"

# A path may be a pattern, and every file that matches it is checked. A model may also have, among other keys:
#   target = "cortex-m4"
#   capacity = "256K"
#   dims = {{ batch = 1 }}
"""
_NOT_SETTINGS = ("path", "exclude", "baseline")


def start_project(named: Sequence[str], given: str | None, options: Mapping[str, Any]) -> Setup:
    """No baseline of a model that is already checked is written again, since that would accept its growth."""
    if "time_limit" in options:
        raise InputError(NO_TIME_LIMIT)
    file = _file_to_edit(given)
    is_new = not os.path.lexists(file)
    with located(str(file)):
        data = b"" if is_new else read_origin(file).data
        old_text = decode_text(data)
    config = (None if is_new else read_config(file)) or Config(file, BASELINES, [], {})
    paths = _models_to_add(config, named)
    above = list(_configuration_above(file)) if is_new and given is None else []
    text, added = _add_models(config, old_text, paths, options)
    with located(str(file)):
        config = config_of_text(text, file) or config
    entries, wanted = entries_of(config), {display_path(file.parent / path) for path in paths}
    checked = _write_baselines(guard_baselines([entry for entry in entries if entry.path in wanted], config))
    if checked.passed and text != old_text:
        write_whole(file, text.encode(text_encoding(data)))
    if checked.passed:
        orphans = (f"{orphan.path}: {orphan.error}" for orphan in check_orphans(config, entries, update=False))
        checked = checked._replace(warnings=(*above, *orphans))
    return Setup(checked, file, display_path(file.parent / config.baselines), is_new, added)


def _configuration_above(file: Path) -> Iterator[str]:
    """A warning, since `check` reads only the nearest."""
    with suppress(InputError):
        if other := nearest_config(Path.cwd()):
            yield (
                f"There is a configuration already, {other.path}. From this folder `memplan check` now reads only the "
                f"new {file}, and from {other.path.parent}{os.sep} it does not read it. To keep just one, delete "
                f"{file} and {BASELINES}/ here, and run `memplan init` in that folder."
            )


def _file_to_edit(given: str | None) -> Path:
    if given is not None:
        if Path(given).suffix != ".toml" or not Path(given).parent.is_dir():
            raise InputError(f"{given}: --config must name a .toml file in a folder that exists")
        return Path(given)
    own, shared = Path(FILE_NAME), Path(PYPROJECT)
    return shared if not os.path.lexists(own) and shared.exists() and read_config(shared) else own


def _models_to_add(config: Config, named: Sequence[str]) -> list[str]:
    """By their path from the configuration."""
    root, entries = config.path.parent, entries_of(config)
    known = {os.path.realpath(entry.path) for entry in entries if entry.baseline and entry.baseline.exists()}
    paths = list(
        dict.fromkeys(Path(relative_path(path or ".", root)).as_posix() for path in named or find_models(Path()))
    )
    advice = "to change a setting, edit that file and run `memplan check --update`"
    if named:
        if repeated := [path for path in paths if os.path.realpath(root / path) in known]:
            raise OutputError(f"{config.path} already lists {listed(repeated)}; {advice}")
        return paths
    if not paths:
        raise InputError("no model was found under this folder; name one, as in `memplan init model.onnx`")
    excluded = (file for model in config.models for file in _files_of(config, model.get("exclude", ())))
    known |= {
        os.path.realpath(file) for file in (*(root / name for name in excluded), *(e.baseline or "" for e in entries))
    }
    if not (paths := [path for path in paths if os.path.realpath(root / path) not in known]):
        raise OutputError(f"{config.path} already lists or excludes all the models under this folder; {advice}")
    return paths


def _files_of(config: Config, patterns: Collection[str]) -> set[str]:
    return {file for pattern in patterns for file in matching_files(config, pattern)}


def _add_models(
    config: Config, text: str, paths: Sequence[str], options: Mapping[str, Any]
) -> tuple[str, tuple[str, ...]]:
    """The new text, and the paths of the tables that were added to it."""
    matched = [_files_of(config, model["path"]) for model in config.models]
    covered = [files - _files_of(config, m.get("exclude", ())) for files, m in zip(matched, config.models, strict=True)]
    unlisted = [path for path in paths if not any(path in files for files in covered)]
    settings = settings_of_models(config, paths if options else unlisted, options)
    tables = list(tables_for(config, {path: settings[path] for path in unlisted}, set().union(*matched)))
    if not (text.strip() or config.path.name == PYPROJECT):
        return _PREAMBLE + "".join(map(table_text, tables)), tuple(table["path"] for table in tables)
    with located(str(config.path)):
        is_nested = config.path.name == PYPROJECT or "tool" in tomllib.loads(text)
        for index, (model, files) in enumerate(zip(config.models, covered, strict=True)):
            for path in sorted(files.intersection(settings)):
                if own := _table_apart(config, model, path, settings[path]):
                    text, tables = add_exclusion(text, index, glob.escape(path), is_nested), [*tables, own]
        for table in tables:
            text = add_model(text, table, is_nested)
    return text, tuple(table["path"] for table in tables)


def _table_apart(config: Config, model: Mapping[str, Any], path: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """For a file that a pattern matches, if it needs other settings. It keeps those of the pattern that it can."""
    parsed = config_of_text(table_text({"path": path, **settings}), Path(FILE_NAME))
    if parsed and all(model.get(key) == parsed.models[0][key] for key in settings):
        return {}
    if any(matching_files(config, pattern) == [path] for pattern in model["path"]):
        raise InputError(f"it already lists {path}, with other settings; edit them, and run `memplan check --update`")
    kept = {
        key: value for key, value in model.items() if key not in _NOT_SETTINGS and value != config.defaults.get(key)
    }
    return {"path": path, **kept, **settings}


def _write_baselines(entries: Sequence[ModelEntry]) -> CheckResult:
    """All or none, since a baseline whose model is not in the configuration fails every later check."""
    absent = [entry.baseline for entry in entries if entry.baseline and not os.path.lexists(entry.baseline)]
    checked = CheckResult(tuple(check_entry(entry, CheckRequest(update=True)) for entry in entries))
    for baseline in () if checked.passed else absent:
        baseline.unlink(missing_ok=True)
    return checked
