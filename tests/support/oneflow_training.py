"""An ordinary OneFlow training script, which knows nothing of memplan. It runs under the Python that has OneFlow.

For each model that is named, it prints a line of JSON with the losses and the final state, bit for bit.
"""

import argparse
import hashlib
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import oneflow as flow
from oneflow import nn

CLASSES = 10


def mlp():
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, CLASSES))


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, CLASSES)),
    )


def conv_norm(before, after, kernel, stride=1):
    return nn.Sequential(nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(after))


class Residual(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.body = nn.Sequential(conv_norm(before, after, 3, stride), nn.ReLU(), conv_norm(after, after, 3))
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(before, after, 1, stride)

    def forward(self, x):
        return flow.relu(self.body(x) + self.shortcut(x))


def resnet8():
    blocks = (Residual(16, 16, 1), Residual(16, 32, 2), Residual(32, 64, 2))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))
    return nn.Sequential(conv_norm(3, 16, 3), nn.ReLU(), *blocks, *head)


class Attention(nn.Module):
    """A transformer's layer, for kernels that the other models lack."""

    def __init__(self, width=32, heads=4):
        super().__init__()
        self.heads = heads
        self.embedding, self.projection = nn.Embedding(100, width), nn.Linear(width, 3 * width)
        self.feed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width))
        self.dropout, self.head = nn.Dropout(0.1), nn.Linear(width, CLASSES)

    def forward(self, tokens):
        x = self.embedding(tokens)
        parts = self.projection(x).chunk(3, dim=-1)
        query, key, value = (part.reshape(*tokens.shape, self.heads, -1).transpose(1, 2) for part in parts)
        weights = self.dropout(flow.softmax(flow.matmul(query, key.transpose(2, 3)) / 3, dim=-1))
        x = x + flow.matmul(weights, value).transpose(1, 2).reshape(*x.shape)
        return self.head((x + self.feed(x)).mean(dim=1))


def adam(weights):
    return flow.optim.Adam(weights, lr=0.001)


def sgd(weights):
    return flow.optim.SGD(weights, lr=0.05, momentum=0.9)


# The network, its optimizer, the shape of a batch, and the micro-batches in it.
MODELS = {
    "mlp": (mlp, adam, (64, 784), 1),
    "lenet": (lenet, sgd, (16, 1, 28, 28), 1),
    "resnet": (resnet8, sgd, (8, 3, 32, 32), 1),
    "attention": (Attention, adam, (8, 16), 1),
    "mlp-accumulated": (mlp, adam, (64, 784), 4),
    "resnet-accumulated": (resnet8, sgd, (8, 3, 32, 32), 4),
}


class Training(nn.Graph):
    def __init__(self, model, optimizer, micro_batches):
        super().__init__()
        self.model, self.loss = model, nn.CrossEntropyLoss()
        self.add_optimizer(optimizer(model.parameters()))
        if micro_batches > 1:
            self.config.set_gradient_accumulation_steps(micro_batches)

    def build(self, x, labels):
        loss = self.loss(self.model(x), labels)
        loss.backward()
        return loss


def placed(value, sbp):
    """Under OneFlow's launcher, training is data parallel."""
    ranks = list(range(flow.env.get_world_size()))
    return value.to_global(flow.placement("cpu", ranks), flow.sbp.broadcast).to_global(sbp=sbp) if ranks[1:] else value


def batch_of(name, shape, random):
    x = random.integers(100, size=shape) if name == "attention" else random.standard_normal(shape, np.float32)
    return [placed(flow.tensor(each), flow.sbp.split(0)) for each in (x, random.integers(CLASSES, size=shape[0]))]


def train(name, steps, batch):
    network, optimizer, shape, micro_batches = MODELS[name]
    flow.manual_seed(0)
    random, model = np.random.default_rng(0), placed(network(), flow.sbp.broadcast)
    batches = [batch_of(name, (batch or shape[0], *shape[1:]), random) for _ in range(4)]
    graph = Training(model, optimizer, micro_batches)
    losses = [graph(*batches[0]).numpy()]  # this step compiles
    start = time.perf_counter()
    # No loss is read until all steps are queued, so that they can overlap as far as the Plan lets them.
    losses += [loss.numpy() for loss in [graph(*batches[step % 4]) for step in range(1, steps)]]
    seconds = time.perf_counter() - start
    state = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return {
        "model": name,
        "losses": [loss.hex() for loss in np.ravel(losses).tolist()],
        "weights": hashlib.sha256(state).hexdigest(),
        "step_seconds": seconds / (steps - 1),
        "peak_bytes": 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int)
    arguments = parser.parse_args()
    for model_name in arguments.models:
        result = train(model_name, arguments.steps, arguments.batch)
        if flow.env.get_rank() == 0:
            sys.stdout.write(json.dumps(result) + "\n")
