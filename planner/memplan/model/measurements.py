"""What a real interpreter measured for a planned model and for its original."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    head: int
    tail: int
    smallest_arena: int | None
    digests: list[list[str]]  # of each output, for each invoke; empty for an output that its kernel resizes


@dataclass(frozen=True)
class TensorComparison:
    """Of the intermediate tensors."""

    compared: int = 0
    left_out: tuple[str, ...] = ()  # the original itself never wrote all of their bytes
    why_not: str | None = None  # if none could be compared
    difference: str | None = None


@dataclass(frozen=True)
class AlternateMemoryRun:
    """Both files again, with alternate decompression memory."""

    bytes: int
    original: Measurement | None = None
    planned: Measurement | None = None
    why_not: str | None = None  # if the original does not work so
    difference: str | None = None


@dataclass(frozen=True)
class InterpreterComparison:
    original: Measurement
    planned: Measurement | None  # None if it does not run
    difference: str | None  # all that differs, in one sentence
    tensors: TensorComparison
    alternate: AlternateMemoryRun | None = None  # for a model with compressed weights
    mismatch: str | None = None  # what shows that the two files are not the same model
