"""Small programs that use each operator that memplan has a shape rule for. Each takes x, which is N x 8 x H x W."""

import numpy as np
import paddle
from paddle import _C_ops, nn
from paddle.base.layer_helper import LayerHelper
from paddle.nn import functional
from paddle.vision import ops

IS_PIR = int(paddle.version.major) >= 3


def legacy(name, inputs, outputs, **attrs):
    """A ProgramDesc operator that has no function of its own any more. An output is its slot, or slot:dtype."""
    helper, slots = LayerHelper(name), [(*output.split(":"), "float32")[:2] for output in outputs.split()]
    results = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in slots}
    helper.append_op(type=name, inputs=inputs, outputs=results, attrs=attrs)
    return next(iter(results.values()))


def boxes_of(x):
    corners = x[:, :2].reshape([0, -1, 2]) * 200
    return paddle.concat([corners, corners + x[:, 2:4].reshape([0, -1, 2]) * 300 + 1], axis=2)


def windows(x):
    volume = x.unsqueeze(2).tile([1, 1, 3, 1, 1])
    nn.Conv3DTranspose(4, 2, 2, stride=2)(nn.Conv3D(8, 4, 2, padding=1)(volume))
    functional.avg_pool3d(volume, 2)
    functional.max_pool3d(volume, 2, return_mask=True)
    nn.Conv2DTranspose(8, 8, 3, stride=2, groups=8)(x)
    nn.Conv2DTranspose(8, 2, 3, stride=2, padding="SAME")(x)
    nn.Conv2DTranspose(8, 2, 3, stride=2, padding="VALID", dilation=2)(x)
    functional.max_pool2d(x, 1, 3, padding="SAME", ceil_mode=True)
    functional.max_pool2d(x, 2, 3, padding=1, ceil_mode=True)
    functional.avg_pool2d(x[:, :, :2], [3, 2], [3, 2])
    pooled, mask = functional.max_pool2d(x[:, :, :4, :4].reshape([-1, 8, 4, 4]), 2, return_mask=True)
    functional.max_unpool2d(pooled, mask, 2, output_size=[4, 4])
    functional.max_pool2d(x, 2, 2, return_mask=True, ceil_mode=True)
    functional.unfold(x, [2, 3], strides=[2, 1], paddings=[1, 0, 2, 1], dilations=[1, 2])
    offset, mask = nn.Conv2D(8, 18, 3, 2, 1)(x), nn.Conv2D(8, 9, 3, 2, 1)(x)
    ops.DeformConv2D(8, 4, 3, 2, 1)(x, offset, mask)
    ops.DeformConv2D(8, 4, 3, 2, 1)(x, offset)


def resizes(x):
    for scale in (2, 0.5, 1.1, [1.5, 3]):
        functional.interpolate(x, scale_factor=scale)
    functional.interpolate(x, size=[5, 3], mode="bicubic")
    functional.interpolate(x, size=[paddle.shape(x)[2] * 2, 7], mode="bilinear")
    functional.interpolate(x, size=(paddle.shape(x)[2:].astype("float32") * 0.75).astype("int32"), mode="bilinear")
    functional.interpolate(x, scale_factor=2, mode="bilinear", data_format="NHWC")
    functional.interpolate(x[:, 0], size=[9], mode="linear", data_format="NCW")
    functional.interpolate(x.unsqueeze(1), scale_factor=2, mode="trilinear", data_format="NCDHW")
    functional.pixel_shuffle(x, 2)
    functional.pixel_unshuffle(x[:, :, :4, :4].reshape([-1, 8, 4, 4]), 2)
    functional.pixel_shuffle(x.transpose([0, 2, 3, 1]), 2, "NHWC")
    functional.channel_shuffle(x, 2)
    functional.temporal_shift(x, 1)
    functional.pad(x, [1, 2, 3, 4], mode="replicate")
    functional.pad(x, [1, 2, 3, 4], data_format="NHWC")
    functional.pad(x, [0, 1, 0, 0, 2, 3, 4, 5])
    grid = functional.affine_grid(x[:, 0, :2, :3].reshape([-1, 2, 3]), paddle.shape(x[:, :, 1:]))
    functional.grid_sample(x, grid)


def norms(x):
    nn.PReLU(8)(nn.InstanceNorm2D(8)(nn.GroupNorm(2, 8)(x)))
    functional.normalize(x)
    paddle.linalg.norm(x, 3, axis=-1)
    paddle.logsumexp(x, axis=[1, 2])
    functional.log_softmax(functional.label_smooth(x))
    rows = x.transpose([0, 2, 3, 1]).reshape([0, -1, 8])
    for kind, direction in ((nn.LSTM, "bidirect"), (nn.GRU, "forward")):
        layer = kind(8, 5, num_layers=2, direction=direction)
        layer.eval()
        layer(rows)
    paddle.einsum("bchw,bqc->bqhw", x, rows)
    paddle.einsum("...ik,...jk->...ij", x, x)
    paddle.bmm(rows, rows.transpose([0, 2, 1]))
    if IS_PIR:
        _C_ops.norm(x, 1, 1e-6, False)
        _C_ops.mean_all(x)
    else:
        legacy("norm", {"X": x}, "Out Norm", axis=1)
        legacy("mean", {"X": x}, "Out")


def indexing(x):
    height, width = paddle.shape(x)[2], paddle.shape(x)[3]
    order, plane = x.argsort(-1), x[0, 0]
    x.take_along_axis(order[..., :2], -1, broadcast=False)
    x.put_along_axis(order, x, -1, broadcast=False)
    paddle.index_sample(plane, order[0, 0, :, :3])
    first = paddle.zeros([2], "int64")
    x.index_select(first, 2).flip(1).roll(1, 0).tril().triu().cumprod(1)
    paddle.gather_nd(x, paddle.zeros([3, 5, 2], "int64"))
    paddle.gather(x, first.unsqueeze(1), axis=2)
    paddle.scatter(plane, first, plane[:2].reshape([2, -1]))
    paddle.index_add(plane, first, 0, plane[:2].reshape([2, -1]))
    paddle.scatter_nd_add(plane, first.unsqueeze(1), plane[:2].reshape([2, -1]))
    paddle.static.setitem(x * 2, (slice(None), 0), x[:, 1])
    paddle.static.setitem(x * 2, (slice(None), 0), 1.0)
    paddle.meshgrid(paddle.arange(height, dtype="float32"), paddle.arange(0.25, width.astype("float32"), 1.5))
    paddle.linspace(0, 1, width.astype("int32"))
    paddle.add_n([*paddle.unstack(x, 1), *paddle.unbind(x, 1)])
    x[first], x[:, first], x[first, :, first], x[..., None]
    paddle.broadcast_tensors([x[:, :1], x]), paddle.kthvalue(x, 2), paddle.std(x, axis=1), paddle.var(x)
    paddle.addmm(plane, plane[:, :2], plane[:2]), paddle.masked_fill(x, x > 0, 1.0), paddle.chunk(x, 2, 1)
    functional.maxout(x, 2), functional.adaptive_max_pool2d(x, 3), functional.log_sigmoid(x), x.clip(0, 1) ** 2
    paddle.expand_as(x[:, :1], x)
    paddle.repeat_interleave(x, 3, 2)
    functional.one_hot(order[0], 40)
    paddle.strided_slice(x, [2, 3], [-1, 4], [-4, 1], [-2, -1])
    x[:, ::3, -3:, 1:-1].cumsum()
    for offset in (0, 2, -3):
        paddle.diag(paddle.diag(plane, offset), offset)
    paddle.eye(3, 4), paddle.numel(x), paddle.full_like(x, 2), paddle.assign(np.ones([2, 3], "float32"))
    paddle.full([paddle.maximum(height, width), height % 4 + 1, (width + 3) // 4 - 1], 1.0)
    paddle.rand([height, 2]), paddle.randn([width]), paddle.randint(0, 2, [height]), paddle.empty([height, 3])
    x.min(1), x.amax(1), x.amin(2), x.prod(), (x > 0).any(1), (x > 0).all(), x.argmin(1, keepdim=True)


def anchors(x):
    sizes = paddle.full([paddle.shape(x)[0], 2], 320, "int32")
    ops.yolo_box(paddle.concat([x, x[:, :6]], 1), sizes, [10, 13, 16, 30], 2, 0.01, 32)
    ops.prior_box(x, x, [2.0, 4.0], [5.0, 6.0], [1.0, 2.0, 0.5, 3.0], flip=True)
    priors = ops.prior_box(x, x, [2.0], aspect_ratios=[2.0])[0].reshape([-1, 4])
    coded = ops.box_coder(priors, [0.1, 0.1, 0.2, 0.2], boxes_of(x)[0, :3])
    ops.box_coder(priors, [0.1, 0.1, 0.2, 0.2], coded, "decode_center_size")


def suppression(x):
    boxes = boxes_of(x)
    scores = x[:, :3].reshape([0, 3, -1])
    for threshold, top, keep, background in ((0.0, -1, -1, -1), (0.0, 7, 1000, 0), (0.0, -1, 9, 0), (0.9, 50, 60, 1)):
        ops.matrix_nms(boxes, scores, threshold, 0.0, top, keep, background_label=background, return_index=True)
        if IS_PIR:
            _C_ops.multiclass_nms3(boxes, scores, None, threshold, top, keep, 1.0, True, 1.0, background)
            continue
        attrs = {"score_threshold": threshold, "nms_top_k": top, "keep_top_k": keep, "background_label": background}
        inputs = {"BBoxes": boxes, "Scores": scores}
        legacy("multiclass_nms3", inputs, "Out Index:int32 NmsRoisNum:int32", nms_threshold=1.0, **attrs)
        legacy("multiclass_nms", inputs, "Out", nms_threshold=1.0, **attrs)
    ops.nms(boxes[0], 0.5)


def proposals(x):
    priors = ops.prior_box(x, x, [2.0], aspect_ratios=[2.0])[0] * 100
    sizes = paddle.full([paddle.shape(x)[0], 2], 320.0)
    rois, _, counts = ops.generate_proposals(x[:, :2], x, sizes, priors, priors * 0 + 1, 30, 20, return_rois_num=True)
    counts = counts.reshape([-1])  # Paddle 2 saves it as a scalar
    levels, restore, numbers = ops.distribute_fpn_proposals(rois, 2, 3, 3, 60, rois_num=counts)
    features = paddle.concat([ops.roi_align(x, *level, 2) for level in zip(levels, numbers, strict=True)])
    features = nn.Conv2D(8, 4, 1)(paddle.gather(features, restore))
    nn.Linear(16, 3)(features.flatten(1))
    features.reshape([paddle.shape(features)[0], -1])
    ops.roi_pool(x, rois, counts, (2, 3))
    if IS_PIR:  # Paddle 2 crashes in it
        ops.psroi_pool(x, rois, counts, 2)


def selections(x):
    for threshold in (-1.0, 0.5, 0.97):
        found = paddle.nonzero(x > threshold)
        picked = paddle.gather_nd(x, found)
        count = paddle.shape(picked)[0]
        (
            picked[-3:],
            picked[-3 : 5 if IS_PIR else -1],
            picked[2:],
            picked[:-1],
            picked[::2],
            x.flatten()[:count],
            x.flatten()[count:],
        )
        picked.unsqueeze(1) * x[0, 0, 0] + paddle.arange(count * 2)[:1].astype("float32")
        paddle.topk(picked, paddle.minimum(count, paddle.full([], 5, count.dtype)))
        paddle.masked_select(x, x > threshold).tile([2])
    paddle.unique((x * 9).astype("int64"), return_index=True, return_inverse=True, return_counts=True)
    paddle.unique(x, return_inverse=True, axis=2)
    x[x > 0.5], x[x[:, 0, 0, 0] > -1], x[:, paddle.nonzero(x[0, :, 0, 0] > 0.1)[:, 0]]
    if not IS_PIR:  # PIR numbers the values of a branch too, which `run_pir` does not follow
        paddle.static.nn.cond(x.mean() > 0.5, lambda: x[:, :, 1:] * 2, lambda: x.tile([2, 1, 1, 1])).flatten(1)


def version_differences(x):
    functional.interpolate(x, scale_factor=0.7)
    paddle.strided_slice(x, [2], [-1], [-100], [-2])
    x[:, ::-1]
    paddle.arange(0, paddle.shape(x)[2].astype("float32"), 0.1)


def quantisation(x):
    one = paddle.ones([1])
    if IS_PIR:
        _C_ops.fake_quantize_dequantize_abs_max(x, 8, 1)
        _C_ops.fake_channel_wise_quantize_dequantize_abs_max(x, 8, 1, 1)
        _C_ops.fake_quantize_dequantize_moving_average_abs_max(x, one, one, one, 0.9, 8, False, 1)
        return
    for name in ("fake_quantize", "fake_quantize_dequantize"):
        legacy(f"{name}_abs_max", {"X": x}, "Out OutScale")
        legacy(f"{name}_abs_max".replace("fake", "fake_channel_wise"), {"X": x}, "Out OutScale", quant_axis=1)
        state = {"X": x, "InScale": one, "InAccum": one, "InState": one}
        legacy(f"{name}_moving_average_abs_max", state, "Out OutScale OutState OutAccum")
    legacy("moving_average_abs_max_scale", {"X": x, "InAccum": one, "InState": one}, "Out OutScale OutState OutAccum")
    legacy("fake_quantize_range_abs_max", {"X": x, "InScale": one}, "Out OutScale", is_test=True)
    legacy("fake_dequantize_max_abs", {"X": x, "Scale": one}, "Out", max_range=127.0)
    legacy("fake_channel_wise_dequantize_max_abs", {"X": x, "Scales": [paddle.ones([8])]}, "Out", quant_axis=1)
    for name in ("quantize_linear", "dequantize_linear"):
        legacy(name, {"X": x, "Scale": one, "ZeroPoint": one}, "Y", quant_axis=-1)


def older_operators(x):
    paddle.index_put(x, (paddle.zeros([2], "int64"),), paddle.ones([1]))
    if IS_PIR:
        (
            _C_ops.share_data(x),
            paddle.assign(x, x * 2),
            _C_ops.linear_v2(x[..., :2], paddle.ones([2, 3]), paddle.ones([3]), False),
        )
        _C_ops.full_batch_size_like(x, [3, -1], paddle.float32, 1.0, 2, 1, paddle.CPUPlace())
        return
    legacy("fill_constant_batch_size_like", {"Input": x}, "Out", shape=[3, -1], input_dim_idx=2, output_dim_idx=1)
    legacy("affine_channel", {"X": x, "Scale": paddle.ones([8]), "Bias": paddle.ones([8])}, "Out", data_layout="NCHW")
    legacy("brelu", {"X": legacy("hard_shrink", {"X": legacy("soft_relu", {"X": x}, "Out")}, "Out")}, "Out")
    legacy("fill_zeros_like", {"X": x}, "Out")
    legacy("select_input", {"X": [x, x * 2], "Mask": paddle.zeros([1], "int32")}, "Out")
    x.isnan(), x.isinf(), x.isfinite()
    rows = legacy("flatten2", {"X": x}, "Out XShape", axis=3)
    legacy("mul", {"X": x[:, :, 0, 0], "Y": paddle.ones([8, 3])}, "Out")
    legacy("expand", {"X": x}, "Out", expand_times=[1, 2, 1, 3])
    legacy("top_k", {"X": rows}, "Out Indices:int64", k=2)
    legacy("lookup_table", {"W": rows, "Ids": paddle.zeros([5, 1], "int64")}, "Out")
    legacy("bilinear_interp", {"X": x}, "Out", scale=2.0, interp_method="bilinear")
    legacy("nearest_interp", {"X": x}, "Out", out_h=3, out_w=4, interp_method="nearest")
    legacy("shuffle_channel", {"X": x}, "Out", group=2)
    attrs = {"anchor_sizes": [8.0, 16.0], "aspect_ratios": [0.5, 1.0, 2.0], "variances": [1.0] * 4}
    legacy("anchor_generator", {"Input": x}, "Anchors Variances", stride=[4.0, 4.0], **attrs)
    paddle.sum(x, axis=paddle.full([1], 2, "int64"))  # an attribute that a variable gives


CASES = [windows, resizes, norms, indexing, anchors, suppression, proposals, selections]
CASES += [version_differences, quantisation, older_operators]
