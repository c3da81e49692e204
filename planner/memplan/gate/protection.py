"""The files that no command may write over: its inputs, and a project's configuration, models and baselines."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from memplan.formats.files import is_same_file, read_origin
from memplan.formats.registry import all_formats, unwrap
from memplan.gate.baseline import is_baseline, load_baseline
from memplan.gate.config import FILE_NAME, PYPROJECT, Config
from memplan.gate.entries import ModelEntry
from memplan.gate.projects import entries_of, nearest_config
from memplan.util.errors import InputError, OutputError


def refuse_output(
    output: str | Path, inputs: Sequence[str | Path], config: Config | None = None, *, is_plan: bool = False
) -> None:
    """`config` counts beside those that are nearest to this folder, to the output and to the inputs."""
    path = Path(output)
    _refuse_inputs(path, inputs)
    if config is None and not os.path.isfile(path):  # noqa: PTH113 (this one never raises)
        return
    configs = _configs_near([path, *map(Path, inputs)], config)
    for other, entry in _configured_entries(configs):
        _refuse_model(path, other, entry)
        if entry.baseline and is_same_file(path, entry.baseline):
            raise OutputError(f"{path}: this is the baseline of {entry.label}; only `memplan check --update` writes it")
    if path.name in (FILE_NAME, PYPROJECT) or any(is_same_file(path, other.path) for other in configs):
        raise OutputError(f"{path}: this is a configuration; name another file")
    if _holds_a_baseline(path) and not (is_plan and _stays_a_baseline(path, inputs[0])):
        raise OutputError(f"{path}: this is a baseline; only `memplan check --update` writes it")


def _holds_a_baseline(path: Path) -> bool:
    try:
        return os.path.isfile(path) and is_baseline(read_origin(path).data)  # noqa: PTH113
    except InputError:
        return False


def _stays_a_baseline(path: Path, model: str | Path) -> bool:
    """A whole plan of the very file that a baseline was made from serves as that baseline too."""
    if path.suffix.lower() != ".json" or not Path(model).is_file():
        return False
    try:
        return load_baseline(path).input_sha256 == unwrap(read_origin(model)).sha256()
    except InputError:
        return False


def guard_baselines(entries: Sequence[ModelEntry], config: Config | None) -> list[ModelEntry]:
    """Before an update: an entry gets a problem if its baseline is a configured model, or another model's baseline."""
    baselines = [entry.baseline for entry in entries if entry.baseline]
    known = [entry for _, entry in _configured_entries([config] if config else _configs_near(baselines, None))]
    models = {os.path.realpath(entry.path) for entry in known}
    owners = {os.path.realpath(entry.baseline): entry for entry in known if entry.baseline}
    guarded = []
    for entry in entries:
        place, problem = os.path.realpath(entry.baseline) if entry.baseline else "", None
        if place in models:
            problem = f"its baseline {entry.baseline} is a configured model; name another file, or exclude that one"
        elif place in owners and not is_same_file(owners[place].path, entry.path):
            problem = f"{entry.baseline} is the baseline of {owners[place].label}; name another file"
        guarded.append(replace(entry, problem=entry.problem or problem))
    return guarded


def _refuse_inputs(path: Path, inputs: Iterable[str | Path]) -> None:
    for name in inputs:
        if _is_standard_input(path) if name == "-" else is_same_file(path, name):
            raise OutputError(f"{path}: this is the input; name another file")
        if _holds_weights(path, Path(name)):
            raise OutputError(f"{path}: the model keeps weights in this file; name another")


def _refuse_model(path: Path, config: Config, entry: ModelEntry) -> None:
    if is_same_file(path, entry.path):
        raise OutputError(
            f"{path}: {config.path} lists this file as a model; name another, or add it to `exclude` there"
        )
    if _holds_weights(path, Path(entry.path)):
        raise OutputError(f"{path}: {entry.path} keeps weights in this file; name another")


def _is_standard_input(path: Path) -> bool:
    try:
        status = os.fstat(0)
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, path.stat())
    except OSError:
        return False


def _holds_weights(path: Path, model: Path) -> bool:
    if not (os.path.isfile(path) and os.path.isfile(model)):  # noqa: PTH113
        return False
    return any(known.keeps_weights_in(model, path) for known in all_formats())


def _configs_near(files: Sequence[Path], given: Config | None) -> list[Config]:
    configs = {given.path.resolve(): given} if given else {}
    for folder in dict.fromkeys([Path.cwd(), *(Path(os.path.realpath(file)).parent for file in files)]):
        with suppress(InputError, OSError):  # a broken configuration is for `check` to report
            if config := nearest_config(folder):
                configs.setdefault(config.path.resolve(), config)
    return list(configs.values())


def _configured_entries(configs: Iterable[Config]) -> Iterator[tuple[Config, ModelEntry]]:
    for config in configs:
        with suppress(InputError):
            yield from ((config, entry) for entry in entries_of(config))
