"""A joint forward and backward program from torch has no roles, and no operator that is named as a gradient."""

import torch
from torch import nn
from torch.export.experimental import _export_forward_backward

import memplan
from memplan.training.partition.grains import fine_graph


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        middle = [nn.ReLU(), nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 64), nn.Tanh()]
        self.layers = nn.Sequential(nn.Linear(32, 64), *middle, nn.Linear(64, 10))

    def forward(self, x, target):
        return nn.functional.mse_loss(self.layers(x), target)


def test_only_an_activation_and_its_gradient_cross_each_cut(tmp_path):
    program = _export_forward_backward(torch.export.export(Regression(), (torch.randn(8, 32), torch.randn(8, 10))))
    torch.export.save(program, tmp_path / "step.pt2")
    graph = fine_graph(memplan.load(tmp_path / "step.pt2"), 3)
    assert {task.role for task in graph.tasks if task.op == "addmm"} == {"forward"}
    assert {task.role for task in graph.tasks if task.op == "mm"} == {"backward"}
    sends = [(task.attrs["phase"], task.stage, task.attrs["peer"]) for task in graph.tasks if task.op == "send"]
    assert sends == [("forward", 0, 1), ("forward", 1, 2), ("backward", 2, 1), ("backward", 1, 0)]
    assert not [register.id for register in graph.registers if "replica_of" in (register.attrs or {})]
