"""The shapes of a program's inputs. Paddle names no dimension, so each open one is called INPUT.AXIS."""

from collections.abc import Sequence

from memplan.formats.paddle.program import OPEN, PaddleProgram, PaddleValue, Shape, agrees, all_ops, flatten_values
from memplan.model.source import Bindings
from memplan.util.errors import InputError, listed, quoted, suggestion

BATCH = "batch"


def input_shapes(inputs: Sequence[PaddleValue], bindings: Bindings) -> dict[str, Shape]:
    """For each input that has a shape. A dimension that the user has not bound stays open."""
    declared = _declared_shapes(inputs)
    dims = _bind_dims(declared, bindings)
    shapes = {}
    for name, shape in declared.items():
        bound = tuple(dims.get(f"{name}.{axis}", extent) for axis, extent in enumerate(shape))
        shapes[name] = bindings.shapes.get(name, bound)
        if not agrees(bound, shapes[name]):
            raise InputError(f"--shape: input {quoted(name)} is {list(bound)}, so it cannot be {list(shapes[name])}")
    return shapes


def describe_unbound(inputs: Sequence[PaddleValue], name: str, shape: Shape) -> str:
    """What an input lacks, and how to give it."""
    pattern = "x".join("N" if extent == OPEN else str(extent) for extent in shape)
    unbound = _open_axes(name, shape)
    option = BATCH if _batch_axes(_declared_shapes(inputs)) == [f"{name}.0"] == unbound else unbound[0]
    return (
        f"has dimensions with no value: {listed(unbound)}; "
        f"give each one, as in --dim {option}=N, or the whole shape with --shape {name}={pattern}"
    )


def check_shape_names(program: PaddleProgram, bindings: Bindings) -> None:
    ops = list(all_ops(program.main))
    values = [*program.inputs, *program.given, *(value for op in ops for value in flatten_values(op.results))]
    values += [value for op in ops if op.name == "while" for block in op.blocks for value in block.args]
    names = dict.fromkeys(value.id for value in values)
    for name in bindings.shapes:
        if name not in names:
            advice = suggestion(name, names) or f"; the inputs are {listed(value.id for value in program.inputs)}"
            raise InputError(f"--shape: there is no input {quoted(name)}, and no other tensor of that name{advice}")


def _declared_shapes(inputs: Sequence[PaddleValue]) -> dict[str, Shape]:
    return {value.id: tuple(max(n, OPEN) for n in value.shape) for value in inputs if value.shape is not None}


def _open_axes(name: str, shape: Shape) -> list[str]:
    return [f"{name}.{axis}" for axis, extent in enumerate(shape) if extent == OPEN]


def _batch_axes(declared: dict[str, Shape]) -> list[str]:
    return [f"{name}.0" for name, shape in declared.items() if shape[:1] == (OPEN,)]


def _bind_dims(declared: dict[str, Shape], bindings: Bindings) -> dict[str, int]:
    dims, batches = dict(bindings.dims), _batch_axes(declared)
    if BATCH in dims and len(batches) > 1:
        raise InputError(
            f"--dim {BATCH}: the file does not say that {listed(batches)} are equal; give each its own --dim NAME=N"
        )
    if BATCH in dims and batches and dims.setdefault(batches[0], dims[BATCH]) != dims.pop(BATCH):
        raise InputError(
            f"--dim: {BATCH} is another name for {quoted(batches[0])}, but they are given different values"
        )
    known = [dim for name, shape in declared.items() for dim in _open_axes(name, shape)]
    for name in dims:
        if name not in known:
            advice = suggestion(name, known) or (
                f"; those that need a value are {listed(known)}"
                if known
                else "; all of the model's dimensions are fixed"
            )
            raise InputError(f"--dim: there is no dimension {quoted(name)}{advice}")
    return dims
