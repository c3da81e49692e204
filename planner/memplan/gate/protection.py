"""The files that no command may write over: its inputs, and a project's configuration, models and baselines."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from memplan.errors import InputError, OutputError
from memplan.formats.baseline import is_baseline, load_baseline
from memplan.formats.config import FILE_NAME, PYPROJECT, Config
from memplan.formats.files import read_origin
from memplan.gate.projects import nearest_config, targets_of
from memplan.gate.target import Target

_PADDLE_WEIGHTS = (".pdiparams", ".pdiparams.info")


def refuse_output(
    output: str | Path, inputs: Sequence[str | Path], config: Config | None = None, *, is_plan: bool = False
) -> None:
    """`config` counts beside those that are nearest to this folder, to the output and to the inputs."""
    path = Path(output)
    _refuse_inputs(path, inputs)
    if config is None and not os.path.isfile(path):  # noqa: PTH113 (this one never raises)
        return
    configs = _configs_near([path, *map(Path, inputs)], config)
    for other, target in _configured(configs):
        _refuse_model(path, other, target)
        if target.baseline and is_same_file(path, target.baseline):
            raise OutputError(
                f"{path}: this is the baseline of {target.label}; only `memplan check --update` writes it"
            )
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
        return load_baseline(path).input_sha256 == hashlib.sha256(read_origin(model).data).hexdigest()
    except InputError:
        return False


def guard_baselines(targets: Sequence[Target], config: Config | None) -> list[Target]:
    """Before an update: a target gets a problem if its baseline is a configured model, or another model's baseline."""
    baselines = [target.baseline for target in targets if target.baseline]
    known = [target for _, target in _configured([config] if config else _configs_near(baselines, None))]
    models = {os.path.realpath(target.path) for target in known}
    owners = {os.path.realpath(target.baseline): target for target in known if target.baseline}
    guarded = []
    for target in targets:
        place, problem = os.path.realpath(target.baseline) if target.baseline else "", None
        if place in models:
            problem = f"its baseline {target.baseline} is a configured model; name another file, or exclude that one"
        elif place in owners and not is_same_file(owners[place].path, target.path):
            problem = f"{target.baseline} is the baseline of {owners[place].label}; name another file"
        guarded.append(replace(target, problem=target.problem or problem))
    return guarded


def is_same_file(one: str | Path, other: str | Path) -> bool:
    """Neither has to exist."""
    try:
        return Path(one).samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def _refuse_inputs(path: Path, inputs: Iterable[str | Path]) -> None:
    for name in inputs:
        if _is_standard_input(path) if name == "-" else is_same_file(path, name):
            raise OutputError(f"{path}: this is the input; name another file")
        if _holds_weights(path, Path(name)):
            raise OutputError(f"{path}: the model keeps weights in this file; name another")


def _refuse_model(path: Path, config: Config, target: Target) -> None:
    if is_same_file(path, target.path):
        raise OutputError(f"{path}: {config.path} lists this file as a model; name another, or exclude it there")
    if _holds_weights(path, Path(target.path)):
        raise OutputError(f"{path}: {target.path} keeps weights in this file; name another")


def _is_standard_input(path: Path) -> bool:
    try:
        status = os.fstat(0)
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, path.stat())
    except OSError:
        return False


def _holds_weights(path: Path, model: Path) -> bool:
    if not (os.path.isfile(path) and os.path.isfile(model)):  # noqa: PTH113
        return False
    if any(is_same_file(path, model.with_suffix(suffix)) for suffix in _PADDLE_WEIGHTS):
        return True
    with suppress(InputError, ImportError):
        # A model that does not so much as mention the file's name need not be parsed.
        if model.suffix.lower() == ".onnx" and os.fsencode(path.name) in (data := read_origin(model).data):
            from memplan.formats.onnx.document import parse_model  # late: onnx is optional
            from memplan.formats.onnx.writing import external_files

            return any(is_same_file(path, model.parent / name) for name in external_files(parse_model(data)))
    return False


def _configs_near(files: Sequence[Path], given: Config | None) -> list[Config]:
    configs = {given.path.resolve(): given} if given else {}
    for folder in dict.fromkeys([Path.cwd(), *(Path(os.path.realpath(file)).parent for file in files)]):
        with suppress(InputError, OSError):  # a broken configuration is for `check` to report
            if config := nearest_config(folder):
                configs.setdefault(config.path.resolve(), config)
    return list(configs.values())


def _configured(configs: Iterable[Config]) -> Iterator[tuple[Config, Target]]:
    for config in configs:
        with suppress(InputError):
            yield from ((config, target) for target in targets_of(config))
