"""A model that also returns its intermediate tensors. This needs the tflite-micro package.

The runtime will not keep the tensors of a model that has offsets. So a copy is inserted after each operator, into
bytes above the head, and every other tensor stays where it was. One tensor lies over all the copies. It is the
main subgraph's last input, so that they can be filled beforehand, and its last output, so that they can be read.
"""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import flatbuffers  # type: ignore[import-untyped, unused-ignore]

from memplan.formats.tflite import IDENTIFIER
from memplan.formats.tflite.head import head_of, variable_handles
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation, parse_model, stored_offsets
from memplan.formats.tflite.writing import with_offsets
from memplan.util.units import round_up


class ProbedModel(NamedTuple):
    data: bytes
    copies: dict[Key, slice]  # where each tensor is found in the last output


def intermediate_tensors(model: Model) -> dict[Key, Operation]:
    """The results that hold data, in the order in which they are written, each with its writer.

    Resized outputs are among them, because the interpreter hands its caller the stored number of bytes.
    """
    skipped = {
        *variable_handles(model),
        *(key for key in model.subgraphs[0].outputs if not model.tensors[key].is_resized),
    }
    results = {key: operation for operation in model.walk() for key in operation.results}
    return {key: operation for key, operation in results.items() if key not in skipped and model.tensors[key].bytes}


def add_probes(model: Model, head: int | None) -> ProbedModel:
    """`head` is what the model was measured to need. If it is None, every tensor is moved to bytes of its own."""
    offsets, start, top = stored_offsets(model), round_up(head or 0, ALIGNMENT), 0
    if head is None:
        tensors, offsets = head_of(model, {}), {}
        for key, size in zip(tensors.keys, tensors.size.tolist(), strict=True):
            offsets[key], top = top, top + size
    copies = {}
    for key in intermediate_tensors(model):
        size = model.tensors[key].bytes or 0
        copies[key], top = slice(top, top + size), top + round_up(size, ALIGNMENT)
    data, added = _insert_copies(model, {key: place.start for key, place in copies.items()}, top)
    offsets |= {key: start + offset for key, offset in added.items()}
    return ProbedModel(with_offsets(parse_model(data), offsets), copies)


def _insert_copies(model: Model, places: Mapping[Key, int], size: int) -> tuple[bytes, dict[Key, int]]:
    """The new model, and the place of each new tensor."""
    schema = importlib.import_module("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")
    root = schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(model.root.file.data, 0))
    root.buffers.append(schema.BufferT())
    root.operatorCodes.append(code := schema.OperatorCodeT())
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.RESHAPE  # it copies any type
    added: dict[Key, int] = {}

    def add_tensor(subgraph: int, shape: tuple[int, ...], element_type: int, place: int) -> int:
        tensors = root.subgraphs[subgraph].tensors
        tensors.append(tensor := schema.TensorT())
        tensor.shape, tensor.type, tensor.buffer = list(shape), element_type, len(root.buffers) - 1
        added[Key(subgraph, len(tensors) - 1)] = place
        return len(tensors) - 1

    for subgraph, edited in zip(model.subgraphs, root.subgraphs, strict=True):
        operators: list[Any] = []
        for operation, operator in zip(subgraph.operations, edited.operators or (), strict=True):
            operators.append(operator)
            for key in (key for key in operation.results if key in places):
                shape, element_type = model.tensors[key].shape, edited.tensors[key.tensor].type
                target = add_tensor(key.subgraph, shape, element_type, places[key])
                operators.append(copy := schema.OperatorT())
                copy.opcodeIndex, copy.inputs, copy.outputs = len(root.operatorCodes) - 1, [key.tensor], [target]
        edited.operators = operators
    all_copies, main = add_tensor(0, (size,), schema.TensorType.UINT8, 0), model.subgraphs[0]
    root.subgraphs[0].inputs = [*(key.tensor for key in main.inputs), all_copies]
    root.subgraphs[0].outputs = [*(key.tensor for key in main.outputs), all_copies]
    builder = flatbuffers.Builder(len(model.root.file.data))
    builder.Finish(root.Pack(builder), IDENTIFIER)
    return bytes(builder.Output()), added
