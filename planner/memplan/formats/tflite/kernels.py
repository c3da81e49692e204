"""The columns of operators.csv that only TFLite has."""

import csv
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

PACKAGE = "memplan.formats.tflite"


def _rows() -> list[dict[str, str]]:
    lines = files(PACKAGE).joinpath("operators.csv").read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


@cache
def builtin_names() -> Mapping[int, str]:
    return {int(row["code"]): row["op"] for row in _rows()}


@cache
def without_scratch() -> frozenset[str]:
    return frozenset(row["op"] for row in _rows() if row["scratch"] == "none")
