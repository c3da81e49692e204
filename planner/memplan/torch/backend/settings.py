"""The `options` of `torch.compile`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from memplan.model.options import amount, check_path, named_values, size_option
from memplan.util.errors import InputError, listed, suggestion


class Settings(NamedTuple):
    capacity: int | None
    effort: float
    cache_dir: Path


def check_settings(options: Mapping[str, Any] | None) -> Settings:
    given = {name: value for name, value in named_values("options", options).items() if value is not None}
    if unknown := [name for name in given if name not in Settings._fields]:
        advice = suggestion(unknown[0], Settings._fields) or f"; it takes {listed(Settings._fields)}"
        raise InputError(f"the memplan backend has no option {listed(unknown)}{advice}")
    folder = given.get("cache_dir") or os.environ.get("MEMPLAN_CACHE_DIR") or user_cache_path("memplan")
    check_path("cache_dir", folder)
    if isinstance(size := given.get("capacity"), float) and size.is_integer():  # as in 12e6
        size = int(size)
    capacity = None if size is None else size_option("capacity", size)
    return Settings(capacity, amount("effort", given.get("effort", 1)), Path(folder))
