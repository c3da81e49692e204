"""The shapes of a program's inputs. Paddle names no dimension, so each open one is called INPUT.AXIS."""

from collections.abc import Sequence

from memplan.errors import InputError, listed, quoted, suggestion
from memplan.formats.paddle.program import OPEN, Shape, Value
from memplan.formats.source import Bindings

BATCH = "batch"


def input_shapes(inputs: Sequence[Value], bindings: Bindings) -> dict[str, Shape]:
    """For each input that has a shape, except an open one whose bytes the user gave."""
    declared = {value.id: value.shape for value in inputs if value.shape is not None}
    for name in bindings.shapes:
        if name not in declared:
            raise InputError(f"--shape: there is no input {quoted(name)}; the inputs are {listed(declared)}")
    dims = _dims(declared, bindings)
    shapes = {}
    for name, shape in declared.items():
        bound = tuple(dims.get(f"{name}.{axis}", extent) for axis, extent in enumerate(shape))
        given = bindings.shapes.get(name, bound)
        if not agrees(bound, given):
            raise InputError(f"--shape: input {quoted(name)} is {list(bound)}, so it cannot be {list(given)}")
        if OPEN not in given:
            shapes[name] = given
        elif name not in bindings.sizes:
            pattern = "x".join("N" if extent == OPEN else str(extent) for extent in given)
            option = (
                f"{BATCH if _batches(declared) == [f'{name}.0'] == _open(name, given) else _open(name, given)[0]}=N"
            )
            raise InputError(
                f"input {quoted(name)} has the unbound dimensions {listed(_open(name, given))}; "
                f"bind each, as in --dim {option}, or give --shape {name}={pattern}"
            )
    return shapes


def agrees(declared: Shape, shape: Shape) -> bool:
    return len(declared) == len(shape) and all(one in (OPEN, other) for one, other in zip(declared, shape, strict=True))


def _open(name: str, shape: Shape) -> list[str]:
    return [f"{name}.{axis}" for axis, extent in enumerate(shape) if extent == OPEN]


def _batches(declared: dict[str, Shape]) -> list[str]:
    return [f"{name}.0" for name, shape in declared.items() if shape[:1] == (OPEN,)]


def _dims(declared: dict[str, Shape], bindings: Bindings) -> dict[str, int]:
    dims, batches = dict(bindings.dims), _batches(declared)
    if BATCH in dims and len(batches) > 1:
        raise InputError(f"--dim {BATCH}: the file does not say that {listed(batches)} are equal; bind each by name")
    if BATCH in dims and batches and dims.setdefault(batches[0], dims[BATCH]) != dims.pop(BATCH):
        raise InputError(f"--dim: {BATCH} is {quoted(batches[0])}, but they are given different values")
    known = [dim for name, shape in declared.items() for dim in _open(name, shape)]
    for name in dims:
        if name not in known:
            advice = suggestion(name, known) or (f"; the open ones are {listed(known)}" if known else "; all are fixed")
            raise InputError(f"--dim: there is no dimension {quoted(name)}{advice}")
    return dims
