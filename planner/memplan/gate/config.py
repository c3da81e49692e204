"""memplan.toml, and the same under [tool.memplan] in pyproject.toml. docs/reference/configuration.md has each key."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from memplan.formats import json_values as check
from memplan.formats.files import decode_text, read_origin
from memplan.formats.look_alikes import refuse_look_alike
from memplan.model.registry import all_options
from memplan.util.errors import InputError, listed, located, quoted, suggestion

FORMAT_VERSION = 1
FILE_NAME, PYPROJECT = "memplan.toml", "pyproject.toml"
BASELINES = "memplan-baselines"


def _capacity(value: Any) -> Any:
    return check.dict_of(check.size, value) if isinstance(value, dict) else check.size(value)


def _path(value: Any) -> str:
    if not check.text(value) or "\0" in value:
        raise InputError(f"{quoted(value)} is not a path")
    return str(value)


def _paths(value: Any) -> tuple[str, ...]:
    if value == []:
        raise InputError("the list is empty")
    return check.tuple_of(_path, value if isinstance(value, list) else [value])


# A time limit would make the gate's result depend on the machine.
PLANNING_KEYS = {name: check.option_check(option) for name, option in all_options().items() if option.kind != "seconds"}
_SETTING_KEYS: dict[str, check.Check] = {
    **PLANNING_KEYS,
    "dims": partial(check.dict_of, check.count),
    "shapes": partial(check.dict_of, partial(check.tuple_of, check.count)),
    "sizes": partial(check.dict_of, check.size),
    "as_is": check.flag,
    "capacity": _capacity,
    "tolerance": check.free_form,
}
_MODEL_KEYS = _SETTING_KEYS | {"path": _paths, "exclude": _paths, "name": _path, "baseline": _path}
_TOP_KEYS = _SETTING_KEYS | {"format": check.positive, "baselines": _path, "models": check.array}


@dataclass(frozen=True)
class Config:
    path: Path
    baselines: str  # like all paths in it, from the file's folder
    models: list[dict[str, Any]]  # with the defaults from the top filled in
    defaults: Mapping[str, Any]


def read_config(path: Path) -> Config | None:
    """None for a pyproject.toml that has no part for memplan."""
    with located(str(path)):
        return config_of_text(decode_text(read_origin(path).data), path)


def config_of_text(text: str, path: Path) -> Config | None:
    part = _memplan_table(document := _parse(text))
    if part is None and (path.name == FILE_NAME or (path.name != PYPROJECT and "tool" not in document)):
        return _build_config(document, path)
    # Other tools have top-level keys of their own in a pyproject.toml.
    if path.name != PYPROJECT and part is not None and (outside := [key for key in document if key in _TOP_KEYS]):
        raise InputError(f"{listed(outside)} must stand under [tool.memplan], since the file has that table")
    return None if part is None else _build_config(part, path)


def has_memplan_table(pyproject: Path) -> bool:
    return _memplan_table(_parse(decode_text(read_origin(pyproject).data))) is not None


def _memplan_table(document: Mapping[str, Any]) -> Any:
    return check.mapping(document.get("tool", {})).get("memplan")


def _build_config(document: Any, path: Path) -> Config:
    check.refuse_later("file", check.mapping(document).get("format"), FORMAT_VERSION)
    top = _check_table(document, _TOP_KEYS)
    if not top.get("models"):
        raise InputError("it lists no models; add a [[models]] table with a path")
    defaults = {key: value for key, value in top.items() if key in _SETTING_KEYS}
    models = []
    for index, entry in enumerate(top["models"]):
        with located(f"models[{index}]"):
            models.append(defaults | _check_table(entry, _MODEL_KEYS, ("path",)))
    return Config(path, top.get("baselines", BASELINES), models, defaults)


def _parse(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("the TOML is nested too deeply") from None
    except ValueError as error:
        refuse_look_alike(b"", text)
        hint = "; the file has a no-break space, which TOML does not take for a space" if "\u00a0" in text else ""
        raise InputError(f"not valid TOML: {error}{hint}") from None


def _check_table(value: Any, keys: Mapping[str, check.Check], required: tuple[str, ...] = ()) -> dict[str, Any]:
    for key in check.mapping(value):
        if key not in keys:
            raise InputError(f"unknown key {quoted(key)}{suggestion(key, keys)}")
    return check.record(value, keys, required)


def toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        members = ", ".join(f"{_toml_key(key)} = {toml_value(item)}" for key, item in value.items())
        return f"{{ {members} }}" if members else "{}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _toml_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else toml_value(key)
