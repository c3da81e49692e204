"""Saves programs with open dimensions, and the shape that each value has when Paddle runs them.

It runs in Paddle's own environment: python paddle_models.py FOLDER [INFERENCE_MODEL SHAPES]...
Paddle 3 saves PIR, and Paddle 2 saves ProgramDesc.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddle_operators import CASES, IS_PIR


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
MODELS |= {case: ([-1, 8, -1, -1], [(2, 8, 10, 7), (1, 8, 5, 12)]) for case in CASES}
# Inference leaves these results unwritten, so they cannot be fetched.
UNWRITTEN = {"pd_op.batch_norm_": (1, 2, 5), "pd_op.rnn": (1, 3), "pd_op.rnn_": (1, 3)}


def run_pir(executor, program, x):
    """The file numbers the results in order, from 1. A member of a vector has the vector's number and its own."""
    results = [(op, i, value) for op in program.global_block().ops for i, value in enumerate(op.results())]
    numbers = {value.id: number for number, (_, _, value) in enumerate(results, 1)}
    wanted = {}
    for op, i, value in results:
        if not (value.initialized() and value.is_dense_tensor_type()) or i in UNWRITTEN.get(op.name(), ()):
            continue
        if op.name() == "builtin.split":
            if op.operand_source(0).get_defining_op().name() == "pd_op.einsum":  # its copies may be unwritten too
                continue
            wanted[f"v{numbers[op.operand_source(0).id]}.{i}"] = value
        elif op.name() not in ("pd_op.data", "builtin.parameter", "pd_op.fetch") and not op.name().endswith("adam_"):
            wanted[f"v{numbers[value.id]}"] = value
    fetched = executor.run(program, feed={"x": x}, fetch_list=[*wanted.values()], return_numpy=False)
    return {name: tensor.shape() for name, tensor in zip(wanted, fetched, strict=True) if tensor._is_initialized()}


def run_program_desc(executor, program, x):
    """Paddle leaves persistable variables in the scope, and lets no operator reuse their memory."""
    block = program.global_block()
    names = {name for op in block.ops if op.type != "fetch" for name in op.output_arg_names}
    names = {name for name in names if block.var(name).type == paddle.base.core.VarDesc.VarType.LOD_TENSOR}
    for name in names:
        block.var(name).persistable = True
    fetched = [op.input_arg_names[0] for op in block.ops if op.type == "fetch"]
    executor.run(program, feed={"x": x}, fetch_list=fetched)
    tensors = {name: paddle.static.global_scope().find_var(name).get_tensor() for name in names}
    return {name: tensor.shape() for name, tensor in tensors.items() if tensor._is_initialized() or tensor.shape()[1:]}


def record_runs(executor, program, shapes, path):
    run, rng = run_pir if IS_PIR else run_program_desc, np.random.default_rng(0)
    runs = [{"x": shape, "shapes": run(executor, program, rng.random(shape, "float32"))} for shape in shapes]
    path.with_suffix(".runs").write_text(json.dumps(runs))


def save(executor, model, declared, shapes, folder):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        model(paddle.static.data("x", declared, "float32"))
    path = folder / f"{model.__name__}.{'json' if IS_PIR else 'pdmodel'}"
    if IS_PIR:
        paddle.base.core.serialize_pir_program(main, str(path))
    else:
        path.write_bytes(main.desc.serialize_to_string())
    executor.run(startup)
    record_runs(executor, main, shapes, path)


if __name__ == "__main__":
    paddle.enable_static()
    executor, folder, deployed = paddle.static.Executor(paddle.CPUPlace()), Path(sys.argv[1]), sys.argv[2:]
    for prefix, shapes in zip(deployed[::2], deployed[1::2], strict=True):
        with paddle.static.scope_guard(paddle.static.Scope()):
            program = paddle.static.load_inference_model(prefix, executor)[0]
            record_runs(executor, program, json.loads(shapes), folder / Path(prefix).parent.name)
    for model, (declared, shapes) in {} if deployed else MODELS.items():
        save(executor, model, declared, shapes, folder)
