"""Trains one weight through each of many operators, under the Python that has OneFlow, and prints digests as JSON.

OneFlow has never run its CPU kernels on shared memory. One that counts on finding zeros, or its last result, in its
output would show here, since other operators leave their values on those bytes.
"""

import hashlib
import json
import sys
from functools import partial

import numpy as np
import oneflow as flow
import oneflow.nn.functional as F

SHAPE = (4, 4, 6, 6)
UNARY = """
abs acos asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor log log1p log2 log10 negative reciprocal
round rsqrt sigmoid sign sin sinh sqrt square tan tanh tril triu sum mean max min prod var std flatten
zeros_like ones_like
"""
ACTIVATIONS = """
relu relu6 gelu selu celu silu mish softplus softsign hardsigmoid hardswish hardshrink softshrink logsigmoid
glu normalize
"""
BINARY = "add sub mul div pow maximum minimum fmod matmul gt le eq logical_and"
RESIZING = ("nearest", "bilinear", "bicubic")


def index(x, limit):
    return (x.detach() * 1000).to(flow.int64) % limit


def resize(mode, dims, scale, x):
    return F.interpolate({3: x[0], 4: x, 5: x[None]}[dims], scale_factor=scale, mode=mode)


OPERATORS = {
    **{name: getattr(flow, name) for name in UNARY.split()},
    **{name: getattr(F, name) for name in ACTIVATIONS.split()},
    **{name: lambda x, name=name: getattr(flow, name)(x, x[:1] + 0.5) for name in BINARY.split()},
    **{f"pad_{m}": lambda x, m=m: F.pad(x, (1, 2, 2, 1), m) for m in ("constant", "reflect", "replicate")},
    **{f"resize_{mode}_{scale}": partial(resize, mode, 4, scale) for mode in RESIZING for scale in (0.5, 1.5)},
    **{f"resize1d_{mode}": partial(resize, mode, 3, 2) for mode in ("nearest", "linear")},
    **{f"resize3d_{mode}": partial(resize, mode, 5, 2) for mode in ("nearest", "trilinear")},
    # These can run in place.
    "scalars": lambda x: (x * 3 + 1) / 7,
    "reshapes": lambda x: (x * 2).reshape(16, 1, 36).squeeze(1).unsqueeze(0),
    "operand_twice": lambda x: (y := x * 2) + y,
    "sum_of_three": lambda x: flow._C.add([y := x * 2, x * 3, y]),
    "operand_read_later": lambda x: flow.relu(y := x - 0.5) * y.reshape(*SHAPE) + y,
    "leaky_relu": lambda x: F.leaky_relu(x - 0.5, 0.1),
    "prelu": lambda x: F.prelu(x - 0.5, x[0, :, 0, 0]),
    "threshold": lambda x: flow.nn.Threshold(0.5, 0.1)(x),
    "elu": lambda x: F.elu(x - 0.5, 1.0),
    "hardtanh": lambda x: F.hardtanh(x, 0.3, 0.6),
    "atan2": lambda x: flow.atan2(x, x.flip(0)),
    "clamp": lambda x: x.clamp(0.3, 0.6),
    "softmax": lambda x: F.softmax(x, 1),
    "log_softmax": lambda x: F.log_softmax(x, -1),
    "logsumexp": lambda x: flow.logsumexp(x, 1),
    "dropout": lambda x: F.dropout(x, 0.3),
    "conv1d": lambda x: F.conv1d(x[0], x[1, :, :, :2], stride=3, padding=1),
    "conv2d": lambda x: F.conv2d(x, x[:, :, :2, :2], x[0, :, 0, 0], stride=3, padding=1, dilation=2),
    "conv2d_groups": lambda x: F.conv2d(x, x[:, :2, :3, :3], padding=1, groups=2),
    "conv3d": lambda x: F.conv3d(x[None], x[None, :, :2, :2, :2], stride=3, padding=1),
    "deconv2d": lambda x: F.conv_transpose2d(x, x[:, :, :2, :2], stride=3, output_padding=1),
    "deconv2d_groups": lambda x: F.conv_transpose2d(x, x[:, :2, :2, :2], stride=3, groups=2),
    "max_pool1d": lambda x: F.max_pool1d(x[0], 2, 3),
    "max_pool2d": lambda x: F.max_pool2d(x, 2, 3, 1),
    "max_pool3d": lambda x: F.max_pool3d(x[None], 2, 3),
    "max_unpool2d": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "avg_pool1d": lambda x: F.avg_pool1d(x[0], 2, 3),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 2, 3, 1),
    "avg_pool3d": lambda x: F.avg_pool3d(x[None], 2, 3),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, 4),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, 4),
    "unfold": lambda x: F.unfold(x, 2, padding=1, stride=3),
    "fold": lambda x: F.fold(x.reshape(4, 16, 9), (8, 8), (2, 2), stride=(3, 3)),
    "unfold_tensor": lambda x: x.unfold(2, 2, 3),
    "as_strided": lambda x: flow.as_strided(x, (3, 3), (7, 2), 1),
    "grid_sample": lambda x: F.grid_sample(x, x[..., :2] * 4 - 2),
    "affine_grid": lambda x: F.affine_grid(x[:, 0, :2, :3], flow.Size(SHAPE)),
    "layer_norm": lambda x: F.layer_norm(x, (6,), x[0, 0, 0], x[0, 0, 1]),
    "group_norm": lambda x: flow.nn.GroupNorm(2, 4, affine=False)(x),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0, :, 0, 0], x[1, :, 0, 0], training=True),
    "norm": lambda x: flow.linalg.norm(x, dim=1),
    "cosine_similarity": lambda x: F.cosine_similarity(x, x.flip(0)),
    "cross": lambda x: flow.linalg.cross(x[..., :3], x[..., 3:]),
    "inverse": lambda x: flow.linalg.inv(x + 9 * flow.eye(6)),
    "dot": lambda x: flow.dot(x[0, 0, 0], x[1, 1, 1]),
    "matrix_vector": lambda x: flow.mv(x[0, 0], x[1, 1, 1]),
    "broadcast_matmul": lambda x: flow.matmul(x, x[0, 0]),
    "cumsum": lambda x: x.cumsum(2),
    "cumprod": lambda x: (x * (x > 0.3)).cumprod(2),
    "var_dim": lambda x: x.var(1),
    "max_dim": lambda x: x.max(1)[0],
    "amax": lambda x: x.amax(1),
    "median": lambda x: flow.median(x, 2)[0],
    "sort": lambda x: x.sort(2)[0],
    "topk": lambda x: x.topk(2, 3)[0],
    "argmax": lambda x: x.argmax(1),
    "one_hot": lambda x: F.one_hot(index(x, 5), 5),
    "embedding": lambda x: F.embedding(index(x[0, 0, 0], 96), x.reshape(96, 6), padding_idx=1),
    "gather": lambda x: flow.gather(x, 2, index(x[:, :, :2], 6)),
    "gather_nd": lambda x: flow.gather_nd(x, index(x[0, 0, :, :2], 4)),
    "batch_gather": lambda x: flow.batch_gather(x, index(x[:, :2, 0, 0], 4)),
    "index_select": lambda x: flow.index_select(x, 2, index(x[0, 0, 0, :3], 6)),
    "scatter": lambda x: flow.scatter(x, 2, index(x[:, :, :1], 6), x[:, :, :1] * 2),
    "scatter_add": lambda x: flow.scatter_add(x, 2, index(x[:, :, :2], 6), x[:, :, :2] * 2),
    "scatter_nd": lambda x: flow.scatter_nd(index(x[0, :, 0, :1], 9), x, [9, 4, 6, 6]),
    "slice": lambda x: x[1:3, :, ::2, 1:5:3],
    "narrow": lambda x: x.narrow(2, 1, 3),
    "split": lambda x: x.split(2, 2)[1],
    "cat": lambda x: flow.cat([x, x * 2], 2),
    "stack": lambda x: flow.stack([x, x * 2], 2),
    "expand": lambda x: x[:, :1].expand(4, 5, 6, 6),
    "repeat": lambda x: x.repeat(1, 2, 1, 2),
    "roll": lambda x: x.roll(2, 3),
    "permute": lambda x: x.permute(3, 1, 0, 2),
    "diag": lambda x: flow.diag(x[0, 0, 0], 1),
    "diag_of_matrix": lambda x: flow.diag(x[0, 0], -1),
    "diagonal": lambda x: flow.diagonal(x[0, 0], 1),
    "eye": lambda x: x * flow.eye(6),
    "arange": lambda x: x * flow.arange(6),
    "where": lambda x: flow.where(x > 0.5, x, x[:1] * 2),
    "masked_fill": lambda x: x.masked_fill(x > 0.5, 2),
    "nll_loss": lambda x: flow.nn.NLLLoss(ignore_index=1)(x, index(x[:, 0], 4)),
    "cross_entropy": lambda x: F.cross_entropy(x, index(x[:, 0], 4), ignore_index=1, label_smoothing=0.1),
    "sparse_cross_entropy": lambda x: F.sparse_softmax_cross_entropy(index(x[0, 0, 0], 6), x[1, 1]),
    **{
        name: lambda x, name=name: getattr(flow.nn, name)()(x, x.detach().flip(0))
        for name in ("MSELoss", "L1Loss", "SmoothL1Loss", "BCELoss", "BCEWithLogitsLoss", "KLDivLoss")
    },
}


def mixed(x):
    """Every element counts differently, and the temporaries leave their values behind."""
    flat = x.to(flow.float32).reshape(-1)
    return (flow.sin(flat + flow.arange(flat.shape[0])) * flat).sum()


class Operators(flow.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.names = names
        self.weights = flow.nn.ParameterList([flow.nn.Parameter(flow.randn(*SHAPE)) for _ in names])

    def forward(self, x):
        losses = []
        for position, name in enumerate(self.names):
            operand = flow.sigmoid(self.weights[position] + x)
            losses.append(mixed(OPERATORS[name](operand)) + operand.sum())  # some have no gradient
        return flow.stack(losses)


class Training(flow.nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.add_optimizer(flow.optim.SGD(model.parameters(), lr=0.0001))

    def build(self, x):
        losses = self.model(x)
        losses.sum().backward()
        return losses


def digests(names):
    flow.manual_seed(0)
    model, random = Operators(names), np.random.default_rng(0)
    graph = Training(model)
    losses = np.stack([graph(flow.tensor(random.standard_normal(SHAPE, np.float32))).numpy() for _ in range(4)], 1)
    results = (np.append(loss, weight.numpy()) for loss, weight in zip(losses, model.weights, strict=True))
    return {
        name: hashlib.sha256(result.tobytes()).hexdigest() if np.isfinite(result).all() else None
        for name, result in zip(names, results, strict=True)
    }


if __name__ == "__main__":
    names = sys.argv[1:] or list(OPERATORS)
    groups = (digests(names[start : start + 8]) for start in range(0, len(names), 8))
    print(json.dumps({name: digest for group in groups for name, digest in group.items()}))
