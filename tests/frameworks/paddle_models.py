"""Saves programs with open dimensions, and the shape that each value has when Paddle runs them.

It runs in Paddle's own environment: python paddle_models.py FOLDER.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional


def convolutions(x):
    x = nn.BatchNorm2D(8)(nn.Conv2D(3, 8, 3, stride=2, padding=1)(x))
    x = functional.max_pool2d(functional.relu(x), 3, 2, 1, ceil_mode=True)
    x = nn.Conv2D(8, 8, 3, padding=[1, 2, 0, 3], dilation=2, groups=8)(x)
    padded = nn.Conv2DTranspose(8, 4, 3, stride=2, padding=1, output_padding=1)(x)  # saved as -1 x 4 x 0 x 0
    functional.relu(padded).mean()
    x = nn.Conv2DTranspose(8, 4, 3, stride=2, padding=1)(x)
    x = functional.interpolate(functional.hardswish(x), scale_factor=2)
    x = nn.Conv2D(4, 4, 4, stride=3, padding="SAME")(x)
    y = functional.avg_pool2d(x.transpose([0, 2, 3, 1]), 2, data_format="NHWC")
    z = functional.interpolate(x, size=paddle.shape(y)[1:3], mode="bilinear")
    return nn.Linear(4, 5)(functional.adaptive_avg_pool2d(z, 1).flatten(1))


def attention(x):
    x = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu")(x)
    positions = nn.Embedding(64, 16)(paddle.arange(paddle.shape(x)[1]))
    return (x + positions.unsqueeze(0))[:, 1:].mean(1)


def layouts(x):
    batch, length = paddle.shape(x)[0], paddle.shape(x)[1]
    a, b = paddle.split(x, 2, axis=2)
    c, d = paddle.split(x, [3, -1], axis=2)
    rows = paddle.concat([a, b], axis=0).reshape([batch * 2 * length, -1])
    stacked = paddle.stack([a, b], axis=1).tile([2, 1, 1, 1])[::2]
    wide = c.sum(-1, keepdim=True).expand([-1, -1, 13]) * d + paddle.zeros([batch, 1, 13])
    best = paddle.topk(wide, 2)[0].argmax(-1).unsqueeze([0, -1]).squeeze(0)
    picked = paddle.gather(rows, paddle.arange(batch), axis=0)
    return paddle.where(picked > 0, picked, -picked).cumsum(0).sum() + stacked.max() + best.astype("float32").mean()


def training(x):
    hidden = functional.max_pool2d(functional.relu(nn.BatchNorm2D(4)(nn.Conv2D(3, 4, 3)(x))), 2)
    hidden = nn.LayerNorm(4)(hidden.transpose([0, 2, 3, 1]).reshape([0, -1, 4]))
    logits = nn.Linear(4, 3)(functional.dropout(functional.softmax(hidden) * hidden)).mean(1)
    loss = functional.cross_entropy(logits, logits.argmax(1, keepdim=True))
    paddle.optimizer.Adam().minimize(loss)
    return loss


MODELS = {
    convolutions: ([-1, 3, -1, -1], [(2, 3, 37, 50), (5, 3, 64, 33)]),
    attention: ([-1, -1, 16], [(3, 7, 16), (1, 12, 16)]),
    layouts: ([-1, -1, 16], [(3, 5, 16), (4, 1, 16)]),
    training: ([-1, 3, -1, 10], [(2, 3, 9, 10), (7, 3, 12, 10)]),
}


def save(model, declared, shapes, folder):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        model(paddle.static.data("x", declared, "float32"))
    paddle.base.core.serialize_pir_program(main, str(folder / f"{model.__name__}.json"))
    # The file numbers the results in order, from 1.
    values = [(op, value) for op in main.global_block().ops for value in op.results()]
    wanted = {
        f"v{number}": value
        for number, (op, value) in enumerate(values, 1)
        if value.initialized() and value.is_dense_tensor_type() and -1 in value.shape
        if op.name() not in ("pd_op.data", "builtin.split") and not value.use_empty()
        if not (op.name() == "pd_op.batch_norm_" and value.shape == [-1])
    }
    executor, runs = paddle.static.Executor(paddle.CPUPlace()), []
    executor.run(startup)
    for shape in shapes:
        results = executor.run(
            main, feed={"x": np.random.rand(*shape).astype("float32")}, fetch_list=[*wanted.values()]
        )
        runs.append({"x": shape, "shapes": {name: real.shape for name, real in zip(wanted, results, strict=True)}})
    (folder / f"{model.__name__}.runs").write_text(json.dumps(runs))


if __name__ == "__main__":
    paddle.enable_static()
    for model, (declared, shapes) in MODELS.items():
        save(model, declared, shapes, Path(sys.argv[1]))
