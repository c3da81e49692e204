"""Models on which onnxruntime's allocations are predicted: single kernels, and random graphs."""

import random
import re

import numpy as np
import onnx

import memplan
from onnx_models import model


def kernel_model(node, opset=18, weights=(), **operands):
    """One node between copies, so that it may overwrite its operands. Each is a shape, a (type, shape) or an array.

    Arrays are weights, as are the operands that `weights` names.
    """
    inputs, copies, stored = [], [], []
    for name, operand in operands.items():
        if isinstance(operand, np.ndarray):
            stored.append(onnx.numpy_helper.from_array(operand, name))
            continue
        kind, shape = operand if isinstance(operand, tuple) else ("float", operand)
        if name in weights:
            stored.append(onnx.numpy_helper.from_array(np.ones(shape, kind.replace("float", "float32")), name))
        else:
            inputs.append(f"{kind}{shape} {name}_in")
            copies.append(f"{name} = Concat<axis = 0>({name}_in)")
    made = model(f"g ({', '.join(inputs)}) => (int64[?] out) {{ {' '.join(copies)} {node} out = Shape(y) }}", opset)
    made.opset_import.add(domain="com.microsoft.nchwc", version=1)
    made.graph.initializer.extend(stored)
    return made


def feeds_for(graph):
    return {r.id: np.ones(r.shape, r.dtype) for r in graph.registers if r.id in graph.inputs}


_UNARY = ["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Identity", "Softmax", "Softmax<axis = 0>", "Cast<to = 1>", "Erf"]


class _RandomGraph:
    """Every tensor has the same number of rows, and one of a few widths, so that many blocks can be reused."""

    def __init__(self, rng):
        self.rng, self.widths, self.lines, self.weights = rng, {"x": 16, "z": 32}, [], []

    def pick(self, width=None):
        names = [name for name, other in self.widths.items() if width in (None, other)]
        return self.rng.choice(names[-4:] if self.rng.random() < 0.6 else names)

    def weight(self, name, shape):
        """Stored, or computed by a node that reads constants alone."""
        kind, array = self.rng.randrange(3), np.full(shape, 1 / (len(self.lines) + 16), np.float32)
        if kind == 0:
            self.lines.append(f"{name}_shape = Constant<value_ints = {list(shape)}>()")
            self.lines.append(f"{name} = ConstantOfShape({name}_shape)")
            return
        self.weights.append(onnx.numpy_helper.from_array(array, f"{name}_stored" if kind == 1 else name))
        self.lines += [f"{name} = Neg({name}_stored)"] * (kind == 1)

    def add(self, name):
        a, kind = self.pick(), self.rng.randrange(12)
        width = self.widths[a]
        b, c = self.pick(width), self.pick(width)
        if kind < 3:
            width = self.rng.choice([16, 32, 64, 256])
            self.weight(f"{name}_w", (self.widths[a], width))
        if kind == 3:
            width *= 2
        lines = [
            *[f"{name} = MatMul({a}, {name}_w)"] * 3,
            f"{name} = Concat<axis = 1>({a}, {b})",
            f"{name} = {self.rng.choice(['Add', 'Mul'])}({a}, {b})",
            f"{name} = Sum({a}, {b}, {c})",
            f"{name}_shape = Shape({b}) {name} = Reshape({a}, {name}_shape)",
            f"{name}_less = Less({a}, {b}) {name} = Where({name}_less, {a}, {c})",
            f"{name}, {name}_mask = Dropout({a})",
            *[f"{name} = {self.rng.choice(_UNARY)}({a})"] * 3,
        ]
        self.lines.append(lines[kind])
        self.widths[name] = width


def random_model(seed, nodes=24):
    """With branches, views, constant nodes, results that nothing reads, and in odd seeds a named dimension `rows`."""
    rng = random.Random(seed)
    graph, rows = _RandomGraph(rng), "rows" if seed % 2 else 8
    for index in range(nodes):
        graph.add(f"t{index}")
    text = " ".join(graph.lines)
    unread = [name for name in graph.widths if name[0] == "t" and not re.search(rf"[( ]{name}(\)|, (?!{name}_))", text)]
    means = [f"{name}_mean" for name in unread if rng.random() < 0.9]
    text += "".join(f" {mean} = ReduceMean({mean.removesuffix('_mean')})" for mean in means)
    text += f" y = Concat<axis = 0>({', '.join(means)})" if means else " y = Neg(x)"
    made = model(
        f"g (float[{rows}, 16] x, float[{rows}, 32] z) => (float[?, ?] y, float[?, ?] {graph.pick()}) {{ {text} }}"
    )
    made.graph.initializer.extend(graph.weights)
    for node in made.graph.node:
        node.name = node.output[0]
    return made


def load_random(folder, seed, nodes=24):
    onnx.save(random_model(seed, nodes), path := folder / f"random{seed}.onnx")
    return path, memplan.load(path, dims={"rows": 8} if seed % 2 else None)


IMAGE = [2, 6, 20, 24]
_UINT8 = {"x": ("uint8", IMAGE), "w": ("uint8", [8, 6, 3, 3]), "weights": "w"}
_QUANTIZATION = {"q": np.array(1, np.float32), "z": np.array(1, np.uint8)}
_ALONE = """Abs Celu Clip Dropout Elu Erf Exp Flatten HardSigmoid HardSwish Identity LeakyRelu LogSoftmax Mish Neg Relu
Selu Shrink Sigmoid Softmax Softplus Softsign Sqrt Tanh ThresholdedRelu Transpose Trilu MeanVarianceNormalization
Cast<to=6> Cast<to=7> Softmax<axis=1> LogSoftmax<axis=1> Hardmax<axis=1> LRN<size=3> com.microsoft.Gelu
com.microsoft.FastGelu com.microsoft.QuickGelu"""
_WITH_A_WEIGHT = [
    ("Conv", IMAGE, [8, 6, 3, 3]),
    ("Conv<group=6>", IMAGE, [6, 1, 3, 3]),
    ("Conv", IMAGE, [8, 6, 1, 1]),
    ("Conv<strides=[2,2]>", IMAGE, [8, 6, 1, 1]),
    ("Conv<pads=[1,1,1,1]>", IMAGE, [8, 6, 1, 1]),
    ("Conv", [1, 60, 6, 6], [80, 60, 3, 3]),
    ("Conv<group=2>", [2, 60, 6, 6], [80, 30, 3, 3]),
    ("Conv<group=8>", [1, 64, 6, 6], [80, 8, 3, 3]),
    ("Conv", [1, 6, 500], [8, 6, 3]),
    ("ConvTranspose<strides=[2,2]>", IMAGE, [6, 8, 3, 3]),
    ("ConvTranspose<group=2>", IMAGE, [6, 4, 3, 3]),
    ("MatMul", IMAGE, [24, 100]),
    ("MatMul", IMAGE, [6, 24, 100]),
    ("Gemm<transB=1>", [30, 24], [100, 24]),
    ("com.microsoft.FusedMatMul", IMAGE, [24, 100]),
    ("com.microsoft.BiasGelu", IMAGE, [24]),
    ("com.microsoft.FastGelu", IMAGE, [24]),
]
# Each is a node, and the other arguments of `kernel_model`.
EXACT_KERNELS = [
    *((f"y = {op}(x)", {"x": IMAGE}) for op in _ALONE.split()),
    *((f"y = {op}(x, w)", {"x": x, "w": w, "weights": "w"}) for op, x, w in _WITH_A_WEIGHT),
    *((f"y = {op}(a, b, c, d)", dict.fromkeys("abcd", IMAGE)) for op in ("Sum", "Mean", "Max", "Min")),
    ("y = Sum(a, b, c)", {"a": [24], "b": [20, 24], "c": IMAGE}),
    ("y = Add(a, b)", {"a": IMAGE, "b": IMAGE}),
    ("y = Softmax<axis=1>(x)", {"x": IMAGE, "opset": 11}),
    ("y = BitCast<to=6>(x)", {"x": IMAGE, "opset": 26}),
    ("y, mask = Dropout(x)", {"x": IMAGE}),
    ("y = Squeeze(x)", {"x": [1, *IMAGE]}),
    ("y = Unsqueeze(x, a)", {"x": IMAGE, "a": np.array([0])}),
    ("y = Reshape(x, a)", {"x": IMAGE, "a": np.array([-1])}),
    ("y = Where(c, x, z)", {"c": ("bool", [20, 24]), "x": IMAGE, "z": [1]}),
    ("y = ScatterElements(x, i, u)", {"x": IMAGE, "i": ("int64", [1, 6, 20, 24]), "u": [1, 6, 20, 24]}),
    ("y = ScatterND(x, i, u)", {"x": IMAGE, "i": np.array([[0]]), "u": [1, 6, 20, 24]}),
    ("y = MatMul(x, w) z = Neg(w)", {"x": IMAGE, "w": [24, 100], "weights": "w"}),
    ("z = MatMul(x, w) y = MatMul(x, w)", {"x": IMAGE, "w": [24, 100], "weights": "w"}),
    ("y = Attention(q, k, k)", {"q": [2, 4, 100, 8], "k": [2, 4, 70, 8], "opset": 23}),
    ("y = Attention<is_causal=1>(q, k, k)", {"q": [2, 4, 100, 8], "k": [2, 4, 70, 8], "opset": 23}),
    (
        'y = com.microsoft.FusedConv<activation="Relu">(x, w, b, z)',
        {"x": IMAGE, "w": [8, 6, 1, 1], "b": [8], "z": [2, 8, 20, 24], "weights": "wb"},
    ),
    (
        "y = com.microsoft.SkipLayerNormalization(x, z, s, s)",
        {"x": [2, 20, 24], "z": [2, 20, 24], "s": [24], "weights": "s"},
    ),
]
# What these take depends on the processor, or includes small buffers that have no rule.
CLOSE_KERNELS = [
    ("y = ConvInteger(x, w)", _UINT8 | {"x": ("uint8", [1, 6, 200, 240])}),
    ("y = QLinearConv(x, q, z, w, q, z, q, z)", _UINT8 | _QUANTIZATION | {"x": ("uint8", [1, 6, 200, 240])}),
    (
        "y = QLinearMatMul(x, q, z, w, q, z, q, z)",
        _UINT8 | _QUANTIZATION | {"x": ("uint8", [3000, 64]), "w": ("uint8", [64, 256])},
    ),
    (
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, q)",
        {"x": [3000, 64], "w": ("int8", [64, 256]), "q": _QUANTIZATION["q"], "weights": "w"},
    ),
    (
        "y = com.microsoft.Attention<num_heads=2>(x, w, b)",
        {"x": [2, 100, 32], "w": [32, 96], "b": [96], "weights": "wb"},
    ),
    ("y = Swish(x)", {"x": IMAGE, "opset": 24}),
]
