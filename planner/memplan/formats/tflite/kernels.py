"""The columns of operators.csv that only TFLite has."""

from collections.abc import Mapping
from functools import cache

from memplan.formats.operators import table_rows

PACKAGE = "memplan.formats.tflite"


@cache
def builtin_names() -> Mapping[int, str]:
    return {int(row["code"]): row["op"] for row in table_rows(PACKAGE, "operators.csv")}


@cache
def without_scratch() -> frozenset[str]:
    return frozenset(row["op"] for row in table_rows(PACKAGE, "operators.csv") if row["scratch"] == "none")


@cache
def kernel_types() -> Mapping[str, frozenset[str]]:
    """For each builtin operator that has a kernel, the types of data that it takes. Empty stands for any."""
    rows = table_rows(PACKAGE, "operators.csv")
    return {row["op"]: frozenset(row["types"].split()) - {"any"} for row in rows if row["types"]}
