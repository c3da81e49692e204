"""Small training steps for the tests of the capture and the backend."""

import copy

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, dropout, breaks):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout, self.breaks = nn.Dropout(dropout), breaks

    def forward(self, x):
        hidden = nn.functional.gelu(self.up(self.norm(x)))
        if self.breaks:
            torch._dynamo.graph_break()
        return x + self.down(self.dropout(hidden))


class Network(nn.Module):
    """`breaks` is "once", between its halves, or "everywhere", inside each block."""

    def __init__(self, layers=4, width=32, dropout=0.0, breaks=None):
        super().__init__()
        self.embedding = nn.Embedding(64, width)
        halves = [[Block(width, dropout, breaks == "everywhere") for _ in range(layers // 2)] for _ in range(2)]
        self.first, self.second = (nn.Sequential(*half) for half in halves)
        self.head = nn.Linear(width, 64, bias=False)
        self.head.weight = self.embedding.weight
        self.breaks = breaks

    def forward(self, tokens):
        x = self.first(self.embedding(tokens))
        if self.breaks == "once":
            torch._dynamo.graph_break()
        return self.head(self.second(x))


def network(**keys):
    torch.manual_seed(0)
    return Network(**keys)


def tokens(batch=16, length=64):
    return torch.randint(64, (batch, length), generator=torch.Generator().manual_seed(batch))


def token_loss(model, batch):
    return nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())


def results_of(model, run, loss_fn, *batch):
    """Everything that a step leaves behind, the generator's state included."""
    model.zero_grad()
    torch.manual_seed(1)
    (loss := loss_fn(run, *batch)).backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    generator = torch.cuda.get_rng_state() if loss.is_cuda else torch.get_rng_state()
    found = [loss.detach(), *gradients, *map(copy.deepcopy, model.buffers()), generator]
    model.zero_grad()
    return found


def are_identical(ones, others):
    return len(ones) == len(others) and all(map(torch.equal, ones, others))
