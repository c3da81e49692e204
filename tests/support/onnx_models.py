"""Small ONNX models in the package's text syntax. Run this file to write the samples again."""

import numpy as np
import onnx
import onnx.parser

from places import SAMPLES

SAMPLE = SAMPLES / "onnx" / "tiny_attention.onnx"


def model(text, opset=18):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "mine": 1]>'
    return onnx.parser.parse_model(header + text)


TWO_IFS = """g (bool p, bool q, float[64] x) => (float[?] y) {
    outer = Neg(x)
    a = If(p) <then_branch = t () => (float[?] r) { s = Exp(outer) r = Add(s, outer) },
               else_branch = e () => (float[?] r) { r = Abs(outer) }>
    b = If(q) <then_branch = t () => (float[?] r) { s = Sin(x) r = Mul(s, outer) },
               else_branch = e () => (float[?] r) { r = Cos(x) }>
    y = Sub(a, b)
}"""

LOOP = """g (float[64] x, float[64] start) => (float[?] last, float[?, ?] all) <int64 n = {5}> {
    outer = Neg(x)
    last, all = Loop(n, "", start) <body = b
        (int64 i, bool c, float[?] state) => (bool d, float[?] next, float[?] row) {
        d = Identity(c)
        early = Add(state, outer)
        late = Softmax(early)
        row = Softmax(late)
        next = Add(row, late)
    }>
}"""

GROWING_LOOP = """g (float[1, 8] x) => (float[?, 8] y) <int64 n = {6}> {
    grown = Loop(n, "", x) <body = b (int64 i, bool c, float[?, 8] past) => (bool d, float[?, 8] more) {
        d = Identity(c)
        more = Concat<axis = 0>(past, x)
    }>
    y = Relu(grown)
}"""

COUNTING_LOOP = """g (float[8] x) => (int64 end, float[?, 8] all) <int64 zero = {0}, int64 one = {1}, int64 n = {7}> {
    go = Less(zero, n)
    end, all = Loop("", go, zero) <body = b (int64 i, bool c, int64 k) => (bool d, int64 next, float[8] row) {
        next = Add(k, one)
        d = Less(next, n)
        row = Relu(x)
    }>
}"""

SCAN = """g (float[4] start, float[3, 4] xs, float[4] x) => (float[4] last, float[?, ?] all) {
    outer = Neg(x)
    last, all = Scan(start, xs) <num_scan_inputs = 1, scan_output_axes = [1], body = b
        (float[4] state, float[4] item) => (float[4] next, float[4] row) {
        early = Add(state, outer)
        next = Add(early, item)
        row = Softmax(next)
    }>
}"""

SEQUENCE_LOOP = """g (float[2, 8] x) => (float[?, 8] y) <int64 n = {4}> {
    empty = SequenceEmpty()
    full = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float) before) => (bool d, seq(float) after) {
        d = Identity(c)
        after = SequenceInsert(before, x)
    }>
    y = ConcatFromSequence<axis = 0>(full)
}"""

NON_TENSOR_OUTPUTS = """g (float[2, 3] x) => (seq(float) parts, seq(map(int64, float)) scores) {
    p = Softmax(x)
    parts = SplitToSequence(p)
    scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2]>(p)
}"""

SHAPES_OF_A_SELECTION = """g (float[3, 4] x) => (float[?] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] rest = {-1}, int64[1] three = {3}> {
    where = NonZero(x)
    shape = Shape(where)
    rank = Gather(shape, zero)
    axes = Range(zero, rank, one)
    count = Gather(shape, one)
    twice = Add(count, count)
    steps = Range(zero, twice, one)
    rows = Unsqueeze(count, first)
    target = Concat<axis = 0>(rows, three)
    blank = ConstantOfShape(target)
    by_row = Concat<axis = 0>(rows, rest)
    pairs = Reshape(steps, by_row)
    column = ReduceSum(blank, rest)
    wide = Expand(column, target)
    y = Reshape(wide, rest)
}"""

_ATTENTION = """tiny_attention (float[batch, tokens, 16] x) => (float[batch, 4] y)
    <int64[2] heads = {2, 8}, int64[1] token_axis = {1}, float scale = {0.35}> {
    ["/attention/Shape"] front = Shape<end = 2>(x)
    ["/attention/Concat"] split_shape = Concat<axis = 0>(front, heads)
    ["/attention/project/MatMul"] projected = MatMul(x, w_project)
    ["/attention/Reshape"] split = Reshape(projected, split_shape)
    ["/attention/Transpose"] queries = Transpose<perm = [0, 2, 1, 3]>(split)
    ["/attention/Transpose_1"] keys = Transpose<perm = [0, 2, 3, 1]>(split)
    ["/attention/MatMul"] scores = MatMul(queries, keys)
    ["/attention/Mul"] scaled = Mul(scores, scale)
    ["/attention/Softmax"] weights = Softmax(scaled)
    ["/attention/MatMul_1"] mixed = MatMul(weights, queries)
    ["/attention/Transpose_2"] by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    ["/attention/Shape_1"] whole_shape = Shape(x)
    ["/attention/Reshape_1"] joined = Reshape(by_token, whole_shape)
    ["/Add"] residual = Add(joined, x)
    ["/head/ReduceMean"] pooled = ReduceMean<keepdims = 0>(residual, token_axis)
    ["/head/MatMul"] y = MatMul(pooled, w_head)
}"""


def tiny_attention():
    made = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + _ATTENTION)
    for name, shape in (("w_project", (16, 16)), ("w_head", (16, 4))):
        weight = (np.arange(np.prod(shape)) * 7 % 11 - 5).reshape(shape) / 16
        made.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    return made


def two_branches():
    """onnxruntime starts with the last branch, whose large result then waits through the first one's widest layer."""
    made = model("""two_branches (float[1, 4, 64, 64] x) => (float[1, 20, 64, 64] y) {
        [expand] wide = Conv(x, w_expand)
        [squeeze] narrow = Conv(wide, w_squeeze)
        [shortcut] side = Conv(x, w_shortcut)
        [join] y = Concat<axis = 1>(narrow, side)
    }""")
    del made.opset_import[1:]
    for name, channels in (("w_expand", (48, 4)), ("w_squeeze", (4, 48)), ("w_shortcut", (16, 4))):
        weight = np.random.default_rng(0).standard_normal((*channels, 1, 1), np.float32)
        made.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return made


def small_network():
    made = model("""g (float[1, 16, 12, 12] x) => (float[1, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1) b = Relu(a) c = Conv(b, w2) d = Add(c, b) e = Sigmoid(d) f = Mul(e, d)
        g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
        h = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(f)
        i = Concat<axis = 1>(g, h) j = LeakyRelu(i) k = GlobalAveragePool(j) l = Flatten(k) m = Gemm(l, w3)
        y = Softmax(m)
    }""")
    del made.opset_import[1:]
    for name, shape in (("w1", (32, 16, 3, 3)), ("w2", (32, 32, 1, 1)), ("w3", (64, 10))):
        weight = np.random.default_rng(0).standard_normal(shape, np.float32)
        made.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return made


if __name__ == "__main__":
    onnx.save(tiny_attention(), SAMPLE)
    onnx.save(two_branches(), SAMPLE.with_name("two_branches.onnx"))
