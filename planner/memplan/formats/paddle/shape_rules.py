"""The shapes of an operator's results, worked out from its operands.

A rule reads the elements of its operands before their shapes. So a result that depends on data is known to need a
shape of its own even while an operand still waits for one.
"""

import math
from collections.abc import Sequence
from functools import partial

from memplan.formats.operators import for_each
from memplan.formats.paddle import detection_rules, window_rules
from memplan.formats.paddle.calls import PaddleCall, Results, Rule
from memplan.formats.paddle.extents import (
    NOT_MONOTONE,
    AtMost,
    Unknown,
    broadcast,
    divide_up,
    is_bounded,
    join_shapes,
    replace_axis,
    shared_extent,
)
from memplan.formats.paddle.program import Shape
from memplan.util.errors import InputError

_LARGEST_DEVICE_ALIGNMENT = 4096  # bytes, and so no fewer elements
_ROUNDING = 1e-6  # relative, and more than single precision loses


def result_shape(call: PaddleCall, kind: str, position: int, member: int) -> Shape:
    name = call.op.name.removesuffix("_")
    if not call.op.understood:
        raise Unknown(f"there is no shape rule for this form of {call.op.label}")
    if name in _SHAPED_LIKE:
        return call.shapes(_SHAPED_LIKE[name][position])[member]
    rule = _RULES.get(name) or _BY_KIND.get(kind)
    if rule is None:
        raise Unknown(f"there is no shape rule for {call.op.label}")
    shape = rule(call)[position]
    return shape[member] if isinstance(shape, list) else shape


def _broadcast(call: PaddleCall) -> Results:
    shapes = [call.shape(position) for position in range(len(call.op.operands)) if call.has(position)]
    rank, axis = max(map(len, shapes)), call.attr("axis", default=-1)
    if axis != -1:  # ProgramDesc lines the shorter operand up at this axis
        shapes = [shape + (1,) * max(rank - axis - len(shape), 0) for shape in shapes]
    return [broadcast(*shapes)]


def _matmul(call: PaddleCall) -> Results:
    x, y = call.shape(0), call.shape(1)
    rows = x[-1:] if call.attr("transpose_x", "trans_x", "transpose_X") else x[-2:-1]
    columns = y[-2:-1] if call.attr("transpose_y", "trans_y", "transpose_Y") else y[-1:]
    return [broadcast(x[:-2], y[:-2]) + (rows if len(x) > 1 else ()) + (columns if len(y) > 1 else ())]


def _with_xshape(call: PaddleCall, shape: Sequence[int]) -> Results:
    """ProgramDesc hands the input's shape to the gradient in an empty tensor."""
    return [tuple(shape), (0, *call.shape())]


def _reshape(call: PaddleCall) -> Results:
    wanted, x = call.ints(1, "shape"), call.shape()
    # A 0 copies the operand's extent, unless the operand is empty.
    copies = math.prod(x) > 0 or -1 in wanted or is_bounded(x)
    shape = [x[axis] if n == 0 and copies else n for axis, n in enumerate(wanted)]
    if -1 in shape:
        shape[shape.index(-1)] = _remaining_extent(x, [n for n in shape if n != -1])
    if not is_bounded((*x, *shape)) and math.prod(shape) != math.prod(x):
        raise InputError(f"{list(x)} cannot be reshaped to {wanted}")
    return _with_xshape(call, shape)


def _remaining_extent(x: Shape, others: Sequence[int]) -> int:
    """A bounded extent that is on both sides cancels out."""
    factors, divisor = list(x), 1
    for extent in others:
        twins = [i for i, factor in enumerate(factors) if factor is extent]
        if twins:
            del factors[twins[0]]
        else:
            divisor *= extent
    return math.prod(factors) // divisor


def _flatten(call: PaddleCall) -> Results:
    x = call.shape() or (1,)
    start, stop = call.attr("start_axis") % len(x), call.attr("stop_axis") % len(x) + 1
    return _with_xshape(call, (*x[:start], math.prod(x[start:stop]), *x[stop:]))


def _flatten_to_matrix(call: PaddleCall) -> Results:
    x, axis = call.shape(), call.attr("axis")
    return _with_xshape(call, (math.prod(x[:axis]), math.prod(x[axis:])))


def _squeeze(call: PaddleCall) -> Results:
    given, x = call.ints(1, "axes"), call.shape()
    axes = {axis % len(x) for axis in given if x} or range(len(x))
    if is_bounded([x[axis] for axis in axes]):
        raise Unknown("its number of axes depends on data")
    return _with_xshape(call, [extent for axis, extent in enumerate(x) if extent != 1 or axis not in axes])


def _unsqueeze(call: PaddleCall) -> Results:
    shape = list(call.shape())
    for axis in call.ints(1, "axes"):
        shape.insert(axis % (len(shape) + 1), 1)
    return _with_xshape(call, shape)


def _transpose(call: PaddleCall) -> Results:
    return _with_xshape(call, [call.shape()[axis] for axis in call.attr("perm", "axis")])


def _transpose_grad(call: PaddleCall) -> Results:
    x, axes = call.shape(), call.attr("perm", "axis")
    return [tuple(x[[axis % len(x) for axis in axes].index(i)] for i in range(len(x)))]


def _concat(call: PaddleCall) -> Results:
    (axis,), shapes = call.ints(1, "axis"), call.shapes(0)
    shapes = [shape for shape in shapes if shape != (0,)] or shapes
    others = [shared_extent(column) for column in zip(*(replace_axis(s, axis, 1) for s in shapes), strict=True)]
    extents = tuple(extent for extent in others if extent is not None)
    if len(extents) < len(others):
        raise InputError(f"the shapes {[list(shape) for shape in shapes]} cannot be joined along axis {axis}")
    return [replace_axis(extents, axis, sum(shape[axis] for shape in shapes))]


def _stack(call: PaddleCall) -> Results:
    shapes = call.shapes(0)
    axis = call.attr("axis") % (len(shapes[0]) + 1)
    return [(*shapes[0][:axis], len(shapes), *shapes[0][axis:])]


def _unstack(call: PaddleCall) -> Results:
    return [[replace_axis(call.shape(), call.attr("axis"))] * len(call.op.results[0])]


def _split(axis_position: int, call: PaddleCall) -> Results:
    (axis,), x = call.ints(axis_position, "axis"), call.shape()
    if call.attr("num"):
        return [[replace_axis(x, axis, x[axis] // call.attr("num"))] * len(call.op.results[0])]
    sections = call.ints(1, "sections")
    return [[replace_axis(x, axis, x[axis] - sum(sections) - 1 if n == -1 else n) for n in sections]]


def _slice(call: PaddleCall) -> Results:
    axes = call.attr("axes")
    steps = call.ints(3, "strides") if call.op.name.startswith("strided") else [1] * len(axes)
    shape = list(call.shape())
    starts, ends = _ints_if_known(call, 1, "starts", len(axes)), _ints_if_known(call, 2, "ends", len(axes))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        shape[axis] = _slice_length(shape[axis], start, end, step)
    dropped = call.attr("decrease_axis") or ()
    return [tuple(extent for axis, extent in enumerate(shape) if axis not in dropped)]


def _ints_if_known(call: PaddleCall, position: int, name: str, count: int) -> Sequence[int | None]:
    try:
        return call.ints(position, name)
    except Unknown:
        return [None] * count


def _slice_length(extent: int, start: int | None, end: int | None, step: int) -> int:
    if isinstance(step, AtMost):
        return AtMost(extent)
    # Paddle's versions disagree on where a backward slice stops if it ends at -1, or before the front.
    if start is None or end is None or isinstance(start, AtMost) or (step < 0 and (end == -1 or end + extent < 0)):
        return AtMost(divide_up(extent, abs(step)))
    if not is_bounded((extent, end)):
        return len(range(extent)[start:end:step])
    if step < 0:
        return AtMost(divide_up(extent, -step))
    # A start that counts from the back may give the longest slice of a shorter operand.
    longest = len(range(extent)[start:end:step]) if start >= 0 else divide_up(min(int(extent), -start), step)
    return AtMost(longest)


def _topk(call: PaddleCall) -> Results:
    x, axis = call.shape(), call.attr("axis", default=-1)
    (k,) = _ints_if_known(call, 1, "k", 1)
    return [replace_axis(x, axis, AtMost(x[axis]) if k is None else k)] * 2


def _gather(call: PaddleCall) -> Results:
    (axis,) = call.ints(2, "axis") if call.has(2) or call.attr("axis") else [0]
    index = call.shape(1)
    return [replace_axis(call.shape(), axis, *(index[:1] if index[1:] == (1,) else index))]


def _gather_nd(call: PaddleCall) -> Results:
    *rows, depth = call.shape(1)
    if isinstance(depth, AtMost):
        raise Unknown("its number of axes depends on data")
    return [(*rows, *call.shape()[depth:])]


def _repeat_interleave(call: PaddleCall) -> Results:
    x, axis = call.shape(), call.attr("axis", "dim")
    return [replace_axis(x, axis, x[axis] * call.attr("repeats", "Repeats"))]


def _reduce(call: PaddleCall) -> Results:
    every = call.attr("reduce_all") or call.attr("flatten") or call.attr("asvector")
    given, x = [] if every else call.ints(1, "dim", "axis"), call.shape()
    axes = {axis % len(x) for axis in given if x} or range(len(x))
    if call.attr("keepdim", "keep_dim", "keepdims"):
        return [tuple(1 if axis in axes else extent for axis, extent in enumerate(x))]
    return [tuple(extent for axis, extent in enumerate(x) if axis not in axes)]


def _maxout(call: PaddleCall) -> Results:
    x, axis = call.shape(), call.attr("axis")
    return [replace_axis(x, axis, x[axis] // call.attr("groups"))]


def _batch_norm(call: PaddleCall) -> Results:
    return [call.shape(), *[call.shape(1)] * 4]


def _rnn(call: PaddleCall) -> Results:
    """The second result is the dropout state, which is the kernel's own affair."""
    steps, batch, _ = call.shape()
    width = call.attr("hidden_size") * (2 if call.attr("is_bidirec") else 1)
    return [(steps, batch, width), [], call.shapes(1)]


def _coalesce(call: PaddleCall) -> Results:
    """An LSTM gathers its weights in one buffer."""
    shapes = call.shapes(0)
    total = sum(map(math.prod, shapes))
    if call.attr("use_align", default=True):
        total = AtMost(total + len(shapes) * max(call.attr("align_size", default=0), _LARGEST_DEVICE_ALIGNMENT))
    return [shapes, (total,)]


def _einsum(call: PaddleCall) -> Results:
    """The further results are copies of the operands that the gradient reuses."""
    terms, output = call.attr("equation").split("->")
    shapes, extents, batches = call.shapes(0), dict[str, Shape](), list[Shape]()
    for term, shape in zip(terms.split(","), shapes, strict=True):
        before, _, after = term.partition("...")
        stop = len(shape) - len(after)
        batches.append(shape[len(before) : stop])
        for label, extent in zip(before + after, shape[: len(before)] + shape[stop:], strict=True):
            extents[label] = broadcast(extents.get(label, ()), (extent,))
    extents["."] = broadcast(*batches)
    result, *copies = (
        tuple(extent for label in term.replace("...", ".") for extent in extents[label])
        for term in (output, *terms.split(","))
    )
    return [result, copies, shapes]


def _layer_norm(call: PaddleCall) -> Results:
    x = call.shape()
    rows = x[: call.attr("begin_norm_axis")]
    flattened = any(len(mean.shape or ()) == 1 for mean in call.op.results[1])  # as older versions have them
    statistics = (math.prod(rows),) if flattened else rows
    return [x, statistics, statistics]


def _expand(call: PaddleCall) -> Results:
    wanted = call.ints(1, "shape")
    x = (1,) * (len(wanted) - len(call.shape())) + call.shape()
    return [tuple(have if want == -1 else want for have, want in zip(x, wanted, strict=True))]


def _expand_as(call: PaddleCall) -> Results:
    return [call.shape(1) if call.has(1) else tuple(call.attr("target_shape"))]


def _tile(call: PaddleCall) -> Results:
    times, x = call.ints(1, "repeat_times", "expand_times"), call.shape()
    x, times = (1,) * (len(times) - len(x)) + x, [1] * (len(x) - len(times)) + times
    return [tuple(extent * n for extent, n in zip(x, times, strict=True))]


def _meshgrid(call: PaddleCall) -> Results:
    shapes = call.shapes(0)
    return [[tuple(math.prod(shape) for shape in shapes)] * len(shapes)]


def _diag(call: PaddleCall) -> Results:
    x, offset = call.shape(), call.attr("offset")
    if len(x) < 2:
        return [(math.prod(x) + abs(offset),) * 2]
    length = max(min(x[0] + min(offset, 0), x[1] - max(offset, 0)), 0)
    return [(AtMost(length) if is_bounded(x) else length,)]


def _eye(call: PaddleCall) -> Results:
    (rows,), (columns,) = call.ints(0, "num_rows"), call.ints(1, "num_columns")
    return [(rows, rows if columns == -1 else columns)]


def _full_batch_size_like(call: PaddleCall) -> Results:
    batch = call.shape()[call.attr("input_dim_idx")]
    return [replace_axis(tuple(call.attr("shape")), call.attr("output_dim_idx"), batch)]


def _arange(call: PaddleCall) -> Results:
    start, end, step = (call.numbers(position)[0] for position in range(3))
    if is_bounded((start, step)) or (is_bounded((end,)) and step < 0):
        raise Unknown(NOT_MONOTONE)
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        length = len(range(start, end, step))
        return [(AtMost(length) if isinstance(end, AtMost) else length,)]
    # Within rounding of a whole number of steps, the kernel's precision decides whether there is one more.
    steps = (float(end) - start) / step
    fewest, most = (max(math.ceil(steps * (1 + error)), 0) for error in (-_ROUNDING, _ROUNDING))
    return [(most if fewest == most and not isinstance(end, AtMost) else AtMost(most),)]


_BY_KIND: dict[str, Rule] = {"elementwise": lambda call: [call.shape()], "broadcast": _broadcast}

# Results that have the shapes of these operands.
_SHAPED_LIKE: dict[str, Sequence[int]] = {
    name: positions
    for positions, names in {
        (0,): "affine_channel channel_shuffle shuffle_channel temporal_shift scatter_nd_add index_add "
        "tril_triu cumprod brelu hard_shrink soft_relu isnan_v2 isinf_v2 isfinite_v2 fill_zeros_like "
        "fake_dequantize_max_abs fake_channel_wise_dequantize_max_abs "
        "softmax log_softmax add_n full_like tril triu flip "
        "roll scatter set_value set_value_with_tensor index_put put_along_axis prelu label_smooth share_data "
        "softmax_grad log_softmax_grad pool2d_grad pool3d_grad reshape_grad flatten_grad squeeze_grad unsqueeze_grad "
        "mean_grad sum_grad max_grad min_grad slice_grad gather_grad expand_grad tile_grad cast_grad "
        "concat_grad stack_grad",
        (0, 0): "dropout argsort",
        (1,): "index_sample take_along_axis dropout_grad cross_entropy_with_softmax_grad embedding_grad assign_out",
        (0, 1): "add_grad subtract_grad multiply_grad divide_grad maximum_grad minimum_grad matmul_grad bmm_grad "
        "conv2d_grad depthwise_conv2d_grad conv3d_grad conv2d_transpose_grad",
        (0, 1, 2): "batch_norm_grad layer_norm_grad linear_v2_grad",
    }.items()
    for name in names.split()
}

_RULES: dict[str, Rule] = {
    **for_each("matmul bmm", _matmul),
    **window_rules.RULES,
    **detection_rules.RULES,
    **for_each("sum mean max min amax amin prod any all logsumexp argmax argmin p_norm", _reduce),
    **for_each("mean_all numel", lambda call: [()]),
    **for_each("shape shape64", lambda call: [(len(call.shape()),)]),
    **for_each("full empty gaussian uniform randint", lambda call: [tuple(call.ints(0, "shape"))]),
    **for_each("batch_norm sync_batch_norm", _batch_norm),
    **for_each("slice strided_slice", _slice),
    **for_each("unstack unbind", _unstack),
    **for_each(
        "fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_quantize_moving_average_abs_max "
        "fake_quantize_dequantize_moving_average_abs_max moving_average_abs_max_scale",
        lambda call: [call.shape(), (1,), (1,), (1,)],
    ),
    **for_each(
        "fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max",
        lambda call: [call.shape(), (call.shape()[call.attr("quant_axis", default=0)],)],
    ),
    **for_each("quantize_linear dequantize_linear", lambda call: [call.shape(), (1,), (1,), call.shape(1)]),
    "fake_quantize_range_abs_max": lambda call: [call.shape(), (1,), (call.attr("window_size"),)],
    "group_norm": lambda call: [call.shape(), *[(call.shape()[0], call.attr("groups"))] * 2],
    "instance_norm": lambda call: [call.shape(), *[(math.prod(call.shape()[:2]),)] * 2],
    "norm": lambda call: [call.shape(), replace_axis(call.shape(), call.attr("axis"), 1)],
    "assign_value": lambda call: [tuple(call.attr("shape"))],
    "full_int_array": lambda call: [(len(call.attr("value")),)],
    "linspace": lambda call: [tuple(call.ints(2))],
    "select_input": lambda call: [join_shapes(call.shapes(0))],
    "lookup_table": lambda call: [call.shape(1)[:-1] + call.shape()[1:]],
    "full_batch_size_like": _full_batch_size_like,
    "legacy_flatten": _flatten_to_matrix,
    "repeat_interleave": _repeat_interleave,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "topk": _topk,
    "expand_as": _expand_as,
    "meshgrid": _meshgrid,
    "einsum": _einsum,
    "diag": _diag,
    "eye": _eye,
    "rnn": _rnn,
    "kthvalue": lambda call: [replace_axis(call.shape(), call.attr("axis"), *[1] * call.attr("keepdim"))] * 2,
    "maxout": _maxout,
    "addmm": lambda call: [(call.shape(1)[0], call.shape(2)[1])],
    "broadcast_tensors": lambda call: [[broadcast(*call.shapes(0))] * len(call.op.results[0])],
    "coalesce_tensor": _coalesce,
    "xshape_grad": lambda call: [call.shape()[1:]],
    "linear_v2": lambda call: [call.shape()[:-1] + call.shape(1)[0 if call.attr("transpose_weight") else 1 :][:1]],
    "mul": lambda call: [call.shape()[: call.attr("x_num_col_dims")] + call.shape(1)[call.attr("y_num_col_dims") :]],
    "embedding": lambda call: [call.shape() + call.shape(1)[1:]],
    "cross_entropy_with_softmax": lambda call: [call.shape(), replace_axis(call.shape(), call.attr("axis"), 1)],
    "index_select": lambda call: [replace_axis(call.shape(), call.attr("axis", "dim"), *call.shape(1))],
    "one_hot": lambda call: [(*call.shape(), *call.ints(1, "depth"))],
    "cumsum": lambda call: [(math.prod(call.shape()),) if call.attr("flatten") else call.shape()],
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
    "expand": _expand,
    "tile": _tile,
    "arange": _arange,
}
