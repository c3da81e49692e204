"""Edits to the text of a configuration that leave every other character as the user wrote it.

Each edit tries the places where it might go, and takes the first at which the file parses to just what was meant.
So only tomllib has to know the syntax.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from memplan.gate.config import toml_value
from memplan.util.errors import InputError

_BEFORE_A_TABLE = re.compile(r"^(?:[ \t]*(?:#.*)?\r?\n)*(?=[ \t]*\[|\Z)", re.MULTILINE)  # with the comments above it
_EXCLUDE = re.compile(r"""exclude["']?\s*=\s*(\[|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')""")
_PATH = re.compile(r"""(^[ \t]*)?["']?\bpath["']?\s*=""", re.MULTILINE)


def table_text(model: Mapping[str, Any], header: str = "models") -> str:
    return f"\n[[{header}]]\n" + "".join(f"{key} = {toml_value(value)}\n" for key, value in model.items())


def add_model(text: str, model: Mapping[str, Any], is_nested: bool) -> str:
    """`is_nested` says that the configuration stands under [tool.memplan]."""
    wanted = tomllib.loads(text)
    models = _models_of(wanted, is_nested)
    models.append(tomllib.loads(table_text(model))["models"][0])
    table = table_text(model, "tool.memplan.models" if is_nested else "models").replace("\n", _newline(text))
    text += "" if text.endswith("\n") else _newline(text)
    places = [found.start() for found in _BEFORE_A_TABLE.finditer(text)] if len(models) > 1 else []
    as_table = (text[:at] + table + text[at:] for at in (*places, len(text)))
    edited = _first_to_mean(wanted, as_table) or _first_to_mean(wanted, _in_each_list(text, toml_value(model)))
    if edited is None:
        raise InputError(f"memplan cannot edit its layout; add this to its models yourself: {toml_value(model)}")
    return edited


def add_exclusion(text: str, index: int, name: str, is_nested: bool) -> str:
    """The model table at `index` gets `name` at the start of its `exclude`."""
    wanted = tomllib.loads(text)
    model = _models_of(wanted, is_nested)[index]
    others = model.get("exclude", [])
    model["exclude"] = [name, *(others if isinstance(others, list) else [others])]
    if (edited := _first_to_mean(wanted, _with_each_exclusion(text, toml_value(name)))) is None:
        raise InputError(f"memplan cannot edit its layout; add {toml_value(name)} to the exclude of models[{index}]")
    return edited


def _models_of(document: dict[str, Any], is_nested: bool) -> list[dict[str, Any]]:
    table = document.setdefault("tool", {}).setdefault("memplan", {}) if is_nested else document
    models: list[dict[str, Any]] = table.setdefault("models", [])
    return models


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _in_each_list(text: str, item: str) -> Iterator[str]:
    for end in re.finditer(r"(?<!\s)(\s*)]", text):
        start, rest = text[: end.start()], text[end.start() :]
        line = start.rpartition("\n")[2]
        gap = _newline(text) + line[: len(line) - len(line.lstrip())] if "\n" in end[1] else " "
        yield from (f"{start}{gap}{item},{rest}", f"{start},{gap}{item}{rest}", f"{start}{gap}, {item}{rest}")


def _with_each_exclusion(text: str, name: str) -> Iterator[str]:
    for found in _EXCLUDE.finditer(text):
        gap = re.match(r"\s*", text[found.end() :])
        listed = f"[{gap[0]}{name}," if gap and gap[0] else f"[{name}, "
        yield text[: found.start(1)] + (listed if found[1] == "[" else f"[{name}, {found[1]}]") + text[found.end() :]
    for found in _PATH.finditer(text):
        key = f"{found[1] or ''}exclude = [{name}]"
        for end in re.finditer("\n", text[found.end() :]) if found[1] is not None else ():
            yield text[: found.end() + end.end()] + key + _newline(text) + text[found.end() + end.end() :]
            if text.startswith("[", found.end() + end.end()):
                break
        yield f"{text[: found.start()]}{key}, {text[found.start() :]}"


def _first_to_mean(wanted: Mapping[str, Any], texts: Iterable[str]) -> str | None:
    for text in texts:
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(text) == wanted:
                return text
    return None
