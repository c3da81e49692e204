"""One model to judge, and the limits that it is held to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from memplan.model.options import Capacity, size_option
from memplan.model.source import Bindings, Source
from memplan.util.errors import InputError, quoted

_PERCENT = re.compile(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*%\s*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Tolerance:
    """How far each memory may grow past its baseline."""

    bytes: int = 0
    share: Fraction = Fraction(0)

    def allowed(self, old_bytes: int) -> int:
        return self.bytes + int(self.share * old_bytes)


def parse_tolerance(value: object) -> Tolerance:
    if isinstance(value, str) and (match := _PERCENT.fullmatch(value)):
        return Tolerance(share=Fraction(match[1]) / 100)
    try:
        return Tolerance(size_option("tolerance", value))
    except InputError:
        raise InputError(f"{quoted(value)} is not a tolerance; write a share as in 2%, or a size as in 4K") from None


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    path: str
    variant: str | None = None  # tells apart several entries of one file
    pattern: str | None = None  # in the configuration, if it does not name the file itself
    baseline: Path | None = None
    bindings: Bindings = field(default_factory=Bindings)
    options: Mapping[str, Any] = field(default_factory=dict)  # of `memplan.plan`
    as_is: bool = False
    capacity: Capacity = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    source: Source | None = None  # of a model that is no file
    problem: str | None = None  # why it cannot be judged, if that is known already

    @property
    def label(self) -> str:
        return label_of(self.path, self.variant)


def label_of(path: str, variant: str | None) -> str:
    return path if variant is None else f"{path} [{variant}]"
