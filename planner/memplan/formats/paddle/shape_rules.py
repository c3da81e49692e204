"""The shapes of results, for programs with open dimensions. A rule gives them in order, a vector's as a list."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from memplan.errors import InputError
from memplan.formats.paddle import window_rules
from memplan.formats.paddle.facts import Call, Unknown
from memplan.formats.paddle.program import Shape

Results = Sequence[Shape | list[Shape]]
Rule = Callable[[Call], Results]


def result_shape(call: Call, kind: str, position: int, member: int) -> Shape:
    name = call.op.name.removesuffix("_")
    if not call.op.understood:
        raise Unknown(f"there is no shape rule for this form of {call.op.label}")
    if name in _LIKE:
        return call.shapes(_LIKE[name][position])[member]
    rule = _RULES.get(name) or _BY_KIND.get(kind)
    if rule is None:
        raise Unknown(f"there is no shape rule for {call.op.label}")
    shape = rule(call)[position]
    return shape[member] if isinstance(shape, list) else shape


def _broadcast_of(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    extents = [set(column) - {1} for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)]
    if any(len(choices) > 1 for choices in extents):
        raise InputError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(min(choices, default=1) for choices in extents)


def _broadcast(call: Call) -> Results:
    shapes = [call.shape(position) for position in range(len(call.op.operands)) if call.has(position)]
    rank, axis = max(map(len, shapes)), call.attr("axis", default=-1)
    if axis != -1:  # ProgramDesc lines the shorter operand up at this axis
        shapes = [shape + (1,) * max(rank - axis - len(shape), 0) for shape in shapes]
    return [_broadcast_of(*shapes)]


def _matmul(call: Call) -> Results:
    x, y = call.shape(0), call.shape(1)
    rows = x[-1:] if call.attr("transpose_x", "trans_x", "transpose_X") else x[-2:-1]
    columns = y[-2:-1] if call.attr("transpose_y", "trans_y", "transpose_Y") else y[-1:]
    return [_broadcast_of(x[:-2], y[:-2]) + (rows if len(x) > 1 else ()) + (columns if len(y) > 1 else ())]


def _with_xshape(call: Call, shape: Sequence[int]) -> Results:
    """ProgramDesc hands the input's shape to the gradient in an empty tensor."""
    return [tuple(shape), (0, *call.shape())]


def _reshape(call: Call) -> Results:
    x = call.shape()
    shape = [x[axis] if extent == 0 else extent for axis, extent in enumerate(call.ints(1, "shape"))]
    if -1 in shape:
        shape[shape.index(-1)] = math.prod(x) // -math.prod(shape)
    if math.prod(shape) != math.prod(x):
        raise InputError(f"{list(x)} cannot be reshaped to {call.ints(1, 'shape')}")
    return _with_xshape(call, shape)


def _flatten(call: Call) -> Results:
    x = call.shape() or (1,)
    start, stop = call.attr("start_axis") % len(x), call.attr("stop_axis") % len(x) + 1
    return _with_xshape(call, (*x[:start], math.prod(x[start:stop]), *x[stop:]))


def _squeeze(call: Call) -> Results:
    x = call.shape()
    axes = {axis % len(x) for axis in call.ints(1, "axes")} or range(len(x))
    return _with_xshape(call, [extent for axis, extent in enumerate(x) if extent != 1 or axis not in axes])


def _unsqueeze(call: Call) -> Results:
    shape = list(call.shape())
    for axis in call.ints(1, "axes"):
        shape.insert(axis % (len(shape) + 1), 1)
    return _with_xshape(call, shape)


def _transpose(call: Call) -> Results:
    return _with_xshape(call, [call.shape()[axis] for axis in call.attr("perm", "axis")])


def _transpose_grad(call: Call) -> Results:
    x, axes = call.shape(), call.attr("perm", "axis")
    return [tuple(x[[axis % len(x) for axis in axes].index(i)] for i in range(len(x)))]


def _replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _concat(call: Call) -> Results:
    shapes, (axis,) = call.shapes(0), call.ints(1, "axis")
    if len({_replaced(shape, axis) for shape in shapes}) > 1:
        raise InputError(f"the shapes {[list(shape) for shape in shapes]} cannot be joined along axis {axis}")
    return [_replaced(shapes[0], axis, sum(shape[axis] for shape in shapes))]


def _stack(call: Call) -> Results:
    shapes = call.shapes(0)
    axis = call.attr("axis") % (len(shapes[0]) + 1)
    return [(*shapes[0][:axis], len(shapes), *shapes[0][axis:])]


def _split(axis_position: int, call: Call) -> Results:
    x, (axis,) = call.shape(), call.ints(axis_position, "axis")
    if call.attr("num"):
        return [[_replaced(x, axis, x[axis] // call.attr("num"))] * len(call.op.results[0])]
    sections = call.ints(1, "sections")
    return [[_replaced(x, axis, x[axis] - sum(sections) - 1 if n == -1 else n) for n in sections]]


def _slice(strided: bool, call: Call) -> Results:
    shape, axes = list(call.shape()), call.attr("axes")
    steps = call.ints(3, "strides") if strided else [1] * len(axes)
    for axis, start, end, step in zip(axes, call.ints(1, "starts"), call.ints(2, "ends"), steps, strict=True):
        if step < 0:
            raise Unknown("it slices backwards")
        shape[axis] = len(range(shape[axis])[start:end:step])
    dropped = call.attr("decrease_axis", default=())
    return [tuple(extent for axis, extent in enumerate(shape) if axis not in dropped)]


def _reduce(call: Call) -> Results:
    x = call.shape()
    every = call.attr("reduce_all") or call.attr("flatten")
    axes = {axis % len(x) for axis in ([] if every else call.ints(1, "dim", "axis"))} or range(len(x))
    if call.attr("keepdim", "keep_dim", "keepdims"):
        return [tuple(1 if axis in axes else extent for axis, extent in enumerate(x))]
    return [tuple(extent for axis, extent in enumerate(x) if axis not in axes)]


def _layer_norm(call: Call) -> Results:
    x = call.shape()
    rows = x[: call.attr("begin_norm_axis")]
    flattened = any(len(mean.shape or ()) == 1 for mean in call.op.results[1])  # as older versions have them
    statistics = (math.prod(rows),) if flattened else rows
    return [x, statistics, statistics]


def _expand(call: Call) -> Results:
    wanted = call.ints(1, "shape")
    x = (1,) * (len(wanted) - len(call.shape())) + call.shape()
    return [tuple(have if want == -1 else want for have, want in zip(x, wanted, strict=True))]


def _tile(call: Call) -> Results:
    x, times = call.shape(), call.ints(1, "repeat_times")
    x, times = (1,) * (len(times) - len(x)) + x, [1] * (len(x) - len(times)) + times
    return [tuple(extent * n for extent, n in zip(x, times, strict=True))]


def _arange(call: Call) -> Results:
    start, end, step = (call.numbers(position)[0] for position in range(3))
    if start % 1 or end % 1 or step % 1:
        raise Unknown("its length depends on how fractions are rounded")
    return [(len(range(int(start), int(end), int(step))),)]


def _table(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_BY_KIND: dict[str, Rule] = {"elementwise": lambda call: [call.shape()], "broadcast": _broadcast}

# Results that have the shapes of these operands.
_LIKE: dict[str, Sequence[int]] = {
    name: positions
    for positions, names in {
        (0,): "softmax log_softmax batch_norm sync_batch_norm group_norm instance_norm add_n full_like tril triu flip "
        "roll scatter set_value set_value_with_tensor index_put put_along_axis prelu label_smooth share_data "
        "softmax_grad log_softmax_grad pool2d_grad pool3d_grad reshape_grad flatten_grad squeeze_grad unsqueeze_grad "
        "mean_grad sum_grad max_grad min_grad slice_grad gather_grad expand_grad tile_grad cast_grad "
        "concat_grad stack_grad",
        (0, 0): "dropout argsort",
        (1,): "dropout_grad cross_entropy_with_softmax_grad embedding_grad assign_out",
        (0, 1): "add_grad subtract_grad multiply_grad divide_grad maximum_grad minimum_grad matmul_grad bmm_grad "
        "conv2d_grad depthwise_conv2d_grad conv3d_grad conv2d_transpose_grad",
        (0, 1, 2): "batch_norm_grad layer_norm_grad linear_v2_grad",
    }.items()
    for name in names.split()
}

_RULES: dict[str, Rule] = {
    **_table("matmul bmm", _matmul),
    **_table("conv2d depthwise_conv2d conv3d", window_rules.convolution),
    **_table("conv2d_transpose depthwise_conv2d_transpose", window_rules.transposed_convolution),
    **_table("pool2d pool3d", window_rules.pool),
    **_table("nearest_interp bilinear_interp bicubic_interp", window_rules.resize),
    **_table("sum mean max min amax amin prod any all logsumexp argmax argmin", _reduce),
    "xshape_grad": lambda call: [call.shape()[1:]],
    "linear_v2": lambda call: [call.shape()[:-1] + call.shape(1)[0 if call.attr("transpose_weight") else 1 :][:1]],
    "mul": lambda call: [call.shape()[: call.attr("x_num_col_dims")] + call.shape(1)[call.attr("y_num_col_dims") :]],
    "embedding": lambda call: [call.shape() + call.shape(1)[1:]],
    "cross_entropy_with_softmax": lambda call: [call.shape(), _replaced(call.shape(), call.attr("axis"), 1)],
    "gather": lambda call: [_replaced(call.shape(), call.ints(2, "axis")[0], *call.shape(1)[:1])],
    "index_select": lambda call: [_replaced(call.shape(), call.attr("axis", "dim"), *call.shape(1))],
    "topk": lambda call: [_replaced(call.shape(), call.attr("axis"), *call.ints(1, "k"))] * 2,
    "one_hot": lambda call: [(*call.shape(), *call.ints(1))],
    "cumsum": lambda call: [(math.prod(call.shape()),) if call.attr("flatten") else call.shape()],
    "full": lambda call: [tuple(call.ints(0, "shape"))],
    "full_with_tensor": lambda call: [tuple(call.ints(1))],
    "layer_norm": _layer_norm,
    "reshape": _reshape,
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "transpose": _transpose,
    "transpose_grad": _transpose_grad,
    "concat": _concat,
    "stack": _stack,
    "split": partial(_split, 2),
    "split_with_num": partial(_split, 1),
    "slice": partial(_slice, False),
    "strided_slice": partial(_slice, True),
    "expand": _expand,
    "tile": _tile,
    "arange": _arange,
}
