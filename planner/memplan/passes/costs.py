"""What each task costs: its `cost`, or else its flops and its memory traffic, from its operands' shapes.

A graph has no operator attributes, and some frameworks list operands in no fixed order, so each operand's role is
found from the shapes. Where they fit no product, the task costs its largest operand's element count like any other.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import combinations, permutations

from memplan.model.dtypes import element_size
from memplan.model.graph import FLOPS_PER_BYTE, TRAFFIC_PRICE, Graph, Register, Task
from memplan.model.options import amount

Shape = tuple[int, ...]
Shapes = Sequence[Shape]
Rule = Callable[[Shapes, Shapes], int]  # multiply-adds from operands and results; 0 if the shapes do not fit

_LOOKUP = re.compile(r"(.*[.:])?(embedding(_?lookup)?|gather(_?nd|_?elements)?|index(_select)?)(\..*)?", re.IGNORECASE)


def task_costs(graph: Graph) -> list[float]:
    """For one run of each of `graph.tasks`. Traffic counts where the graph's attrs give its price."""
    flops_per_byte = amount(f"attrs: {TRAFFIC_PRICE}", (graph.attrs or {}).get(TRAFFIC_PRICE, 0))
    registers = {register.id: register for register in graph.registers}
    return [_estimate(task, registers, flops_per_byte) if task.cost is None else task.cost for task in graph.tasks]


def _estimate(task: Task, registers: Mapping[str, Register], flops_per_byte: float) -> float:
    operands = [registers[name] for name in dict.fromkeys(task.reads + task.updates) if registers[name].bytes]
    results = [registers[name] for name in task.writes if registers[name].bytes]
    if results and not task.updates and all(result.view_of is not None for result in results):
        return 0.0
    flops = float(_flops(task.op or "", operands, results))
    if not flops_per_byte:
        return flops
    stored = [*(result for result in results if result.view_of is None), *map(registers.__getitem__, task.updates)]
    return flops + flops_per_byte * _traffic(task.op, operands, stored)


def operator_cost(op: str, operands: Sequence[Register], results: Sequence[Register]) -> float:
    """For an operator that is no view and updates nothing."""
    return float(_flops(op, operands, results) + FLOPS_PER_BYTE * _traffic(op, operands, results))


def _traffic(op: str | None, operands: Sequence[Register], results: Sequence[Register]) -> int:
    """Each operand is read once and each result is written once, but a lookup reads only the rows that it returns."""
    read, written = sum(map(_moved_bytes, operands)), sum(map(_moved_bytes, results))
    return written + (min(read, written) if _is_lookup(op or "") else read)


@cache
def _is_lookup(op: str) -> bool:
    return bool(_LOOKUP.fullmatch(op))


def _moved_bytes(register: Register) -> int:
    """A strided view spans more bytes than it holds."""
    if register.strides is None:
        return register.bytes
    return min(register.bytes, _elements(register) * element_size(register.dtype))


def _flops(op: str, operands: Sequence[Register], results: Sequence[Register]) -> int:
    if rule := _rule(op):
        given, made = ([r.shape for r in group if r.shape and r.bytes] for group in (operands, results))
        if given and made and (multiply_adds := rule(given, made)):
            return 2 * multiply_adds
    return max(map(_elements, (*operands, *results)), default=0)


def _elements(register: Register) -> int:
    return register.bytes // element_size(register.dtype) if register.shape is None else math.prod(register.shape)


def _contraction(*shapes: Shape) -> int:
    """Each extent of a matrix product occurs in two of its three tensors, except a batch that all of them have."""
    leading = zip(*(reversed(shape[:-2]) for shape in shapes), strict=False)
    batch = math.prod(min(extents) for extents in leading)
    return math.isqrt(math.prod(map(math.prod, shapes)) // batch)


def _product(operands: Shapes, results: Shapes) -> int:
    result = max(results, key=math.prod)
    pairs = list(combinations(operands, 2)) or [(operands[0], operands[0])]
    for one, other in pairs:  # the rest are biases, addends and scales
        depth, rest = divmod(_contraction(one, other, result), math.prod(result))
        if not rest and depth in one and depth in other:
            return depth * math.prod(result)
    return _contraction(*pairs[0], result)


def _product_gradients(operands: Shapes, results: Shapes) -> int:
    """The factors come first and the result's gradient last. Each factor's gradient is a product of the same size."""
    factors = operands[:-1][:2] or operands
    return _contraction(factors[0], factors[-1], operands[-1]) * sum(result in factors for result in results)


def _window(wide: Shape, kernel: Shape, narrow: Shape) -> int:
    """Of the convolution that makes `narrow` from `wide`, grouped or not; 0 if there is none with these shapes."""
    if not len(wide) == len(kernel) == len(narrow) >= 3 or wide[0] != narrow[0]:
        return 0
    for channels in (1, -1):
        if kernel[0] == narrow[channels] and any(wide[channels] % kernel[axis] == 0 for axis in (channels, 1)):
            return math.prod(narrow) * math.prod(kernel[1:])
    # Kernels that have their output channels last: TensorFlow's, and the depthwise ones of TFLite.
    return math.prod(narrow) * math.prod(kernel[:-1]) if kernel[-1] == narrow[-1] else 0


def _convolution(roles: Sequence[int], operands: Shapes, results: Shapes) -> int:
    """`roles` are the places in `_window` that the result may have. The smallest window that fits is the kernel."""
    result = max(results, key=len)
    for role in roles:
        triples = ([*pair[:role], result, *pair[role:]] for pair in permutations(operands, 2))
        fits = [_window(*triple) for triple in triples]
        if any(fits):
            return min(filter(None, fits))
    return 0


def _convolution_gradients(operands: Shapes, results: Shapes) -> int:
    """One operator for the gradients of both the input and the kernel, which it reads beside that of the result."""
    wanted = [result for result in results if len(result) >= 3]
    fits = [_window(*three) for three in permutations((shape for shape in operands if len(shape) >= 3), 3)]
    return min(filter(None, fits), default=0) * len(wanted)


def _kernel_last(operands: Shapes, results: Shapes) -> int:
    return math.prod(results[0]) * math.prod(operands[1][:-1]) if len(operands) > 1 else 0


def _transposed_kernel_first(operands: Shapes, _: Shapes) -> int:
    tensors = [shape for shape in operands if len(shape) >= 3]  # the kernel, then the input
    return math.prod(tensors[0][:-1]) * math.prod(tensors[1]) if len(tensors) > 1 else 0


def _attention(operands: Shapes, results: Shapes) -> int:
    query, key = operands[0], operands[min(1, len(operands) - 1)]
    return (math.prod(query) + math.prod(results[0])) * key[-2] if len(key) >= 3 else 0


def _attention_gradients(operands: Shapes, results: Shapes) -> int:
    """Five products where the forward pass has two. The result's gradient comes first, and then the query."""
    return 5 * _attention(operands[1:] or operands, results) // 2


_WIDE, _KERNEL, _NARROW = range(3)
_CONVOLUTION = r"(fused|qlinear|depthwise|deform|deformable|cudnn)?conv(olution|integer)?(\dd)?"
_TRANSPOSED = rf"({_CONVOLUTION}transpose(\dd)?|deconv(\dd)?)"
_PRODUCT = (
    r"(fused|qlinear|batch|broadcast|dynamicquantize)?(matmul|gemm)(v2|integer|integertofloat|gradb|bias)?"
    r"|(add|b|badd|addb)?mm|(add)?mv|dot(general)?|linear(v2)?|dense|fc|fullyconnected|einsum"
)
_ATTENTION = r"scaleddotproduct(flash|efficient|cudnn)?attention(forcpu)?"
_GRADIENT = r"(grad|backward)"
# By the operator's name in lower case, without its namespace and underscores. The first match counts.
_RULES: Sequence[tuple[str, Rule]] = (
    (_PRODUCT, _product),
    (rf"({_PRODUCT}){_GRADIENT}", _product_gradients),
    (r"transposeconv", _transposed_kernel_first),
    (r"convolution", partial(_convolution, (_NARROW, _WIDE))),  # in torch it may be transposed
    (_CONVOLUTION, partial(_convolution, (_NARROW,))),
    (rf"{_TRANSPOSED}|{_CONVOLUTION}(datagrad|backpropinput)", partial(_convolution, (_WIDE,))),
    (rf"{_CONVOLUTION}(filtergrad|backpropfilter)", partial(_convolution, (_KERNEL,))),
    (rf"({_CONVOLUTION}|{_TRANSPOSED}){_GRADIENT}", _convolution_gradients),
    (_ATTENTION, _attention),
    (rf"{_ATTENTION}{_GRADIENT}", _attention_gradients),
)
_RULES_BY_EXACT_NAME: Mapping[str, Rule] = {
    "DEPTHWISE_CONV_2D": _kernel_last,
    "CONV_3D": _kernel_last,
    "CONV_3D_TRANSPOSE": _transposed_kernel_first,
}


@cache
def _rule(op: str) -> Rule | None:
    if op in _RULES_BY_EXACT_NAME:
        return _RULES_BY_EXACT_NAME[op]
    words = re.split(r"[.:]+", op.lower().replace("_", ""))
    return next((rule for pattern, rule in _RULES if any(re.fullmatch(pattern, word) for word in words)), None)
