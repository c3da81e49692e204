"""The shapes that operators on boxes give, and the bounds of those that select by data."""

import math

from memplan.formats.operators import for_each
from memplan.formats.paddle.calls import PaddleCall, Results, Rule
from memplan.formats.paddle.extents import AtMost, broadcast, replace_axis

_SAME_RATIO = 1e-6  # prior_box drops an aspect ratio that is this near to an earlier one


def _yolo_box(call: PaddleCall) -> Results:
    batch, _, height, width = call.shape()
    boxes = height * width * (len(call.attr("anchors")) // 2)
    return [(batch, boxes, 4), (batch, boxes, call.attr("class_num"))]


def _prior_box(call: PaddleCall) -> Results:
    ratios = [1.0]
    for ratio in call.attr("aspect_ratios"):
        if all(abs(ratio - known) >= _SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if call.attr("flip") else [ratio]
    priors = len(ratios) * len(call.attr("min_sizes")) + len(call.attr("max_sizes") or ())
    return [(*call.shape()[2:], priors, 4)] * 2


def _anchor_generator(call: PaddleCall) -> Results:
    return [(*call.shape()[2:], len(call.attr("aspect_ratios")) * len(call.attr("anchor_sizes")), 4)] * 2


def _box_coder(call: PaddleCall) -> Results:
    targets = call.shape(2)
    return [(targets[0], call.shape()[0], 4) if call.attr("code_type") == "encode_center_size" else targets]


def _roi_pool(call: PaddleCall) -> Results:
    channels = call.attr("output_channels", default=call.shape()[1])
    return [(call.shape(1)[0], channels, call.attr("pooled_height"), call.attr("pooled_width"))] * 2


def _capped(count: int, limit: int) -> int:
    """A negative limit is none."""
    return count if limit < 0 else min(count, limit)


def _class_nms(call: PaddleCall) -> Results:
    """Every class may keep every box, whereas Paddle saves a shape with one row for each box."""
    boxes, scores = call.shape(), call.shape(1)
    classes = scores[1]
    if not isinstance(classes, AtMost) and 0 <= call.attr("background_label") < classes:
        classes -= 1
    if len(scores) == 3:
        images = scores[0]
        rows = images * _capped(classes * _capped(scores[2], call.attr("nms_top_k")), call.attr("keep_top_k"))
    elif call.has(2):  # the boxes of all images are in one list
        (images,) = call.shape(2)
        rows = _capped(classes * scores[0], images * call.attr("keep_top_k"))
    else:
        images, rows = AtMost(scores[0]), classes * scores[0]
    kept = AtMost(max(rows, 1))  # older versions mark an empty result with one row
    return [(kept, boxes[-1] + 2), (kept, 1), (images,)]


def _generate_proposals(call: PaddleCall) -> Results:
    images, *grid = call.shape()
    each = _capped(math.prod(grid), call.attr("pre_nms_top_n", "pre_nms_topN") or -1)
    if call.attr("nms_thresh") > 0:  # without suppression, the second limit is not applied
        each = _capped(each, call.attr("post_nms_top_n", "post_nms_topN") or -1)
    kept = AtMost(images * max(each, 1))
    return [(kept, 4), (kept, 1), (images,)]


def _distribute_proposals(call: PaddleCall) -> Results:
    """The formats order the last two results differently; this is PIR's order."""
    boxes, levels = call.shape()[0], call.attr("max_level") - call.attr("min_level") + 1
    counts = [call.shape(1)] * levels if call.has(1) else []
    return [[(AtMost(boxes), 4) for _ in range(levels)], counts, (boxes, 1)]


def _unique(call: PaddleCall) -> Results:
    x, axes = call.shape(), call.attr("axis")
    count = x[axes[0]] if axes else math.prod(x)
    kept = AtMost(count)
    return [replace_axis(x, axes[0], kept) if axes else (kept,), (kept,), (count,), (kept,)]


RULES: dict[str, Rule] = {
    **for_each("matrix_nms multiclass_nms multiclass_nms3", _class_nms),
    **for_each("roi_align roi_pool psroi_pool", _roi_pool),
    "yolo_box": _yolo_box,
    "prior_box": _prior_box,
    "anchor_generator": _anchor_generator,
    "box_coder": _box_coder,
    "generate_proposals": _generate_proposals,
    "distribute_fpn_proposals": _distribute_proposals,
    "nms": lambda call: [(AtMost(call.shape()[0]),)],
    "nonzero": lambda call: [(AtMost(math.prod(call.shape())), len(call.shape()))],
    "masked_select": lambda call: [(AtMost(math.prod(broadcast(call.shape(), call.shape(1)))),)],
    "unique": _unique,
}
