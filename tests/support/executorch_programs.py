"""Small models for ExecuTorch, and its runtime. Run as a script, this makes the files in sample_plans/executorch."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401 (it registers the kernels)
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn import functional

WIDTH, POSITIONS = 16, 12


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class UNet(nn.Module):
    """Concatenations, slices and views, and a wide branch that is better run last."""

    def __init__(self):
        super().__init__()
        self.down, self.wide = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(2, 8, 1)
        self.norm, self.middle, self.up = nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        wide = self.wide(x)
        skip = self.norm(self.down(x)).relu()
        y = self.up(torch.cat([skip, self.middle(skip).sigmoid()], 1))
        first, second = wide.tanh().chunk(2, 1)
        return (y.flatten(1).softmax(-1).view(1, 2, 8, 8) + (first * second)[:, 1:3]).flatten(2)


class Decoder(nn.Module):
    """One step of attention over a KV cache."""

    def __init__(self, start=0.0):
        super().__init__()
        self.project, self.out, self.norm = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.register_buffer("keys", torch.full((1, POSITIONS, WIDTH), start))
        self.register_buffer("values", torch.full((1, POSITIONS, WIDTH), start))

    def forward(self, x, positions):
        query, key, value = self.project(self.norm(x)).chunk(3, -1)
        self.keys[:, positions], self.values[:, positions] = key, value
        scores = query @ self.keys.transpose(1, 2) / 4
        scores = scores.masked_fill(torch.arange(POSITIONS) > positions[:, None], -1e9)
        return x + functional.gelu(self.out(scores.softmax(-1) @ self.values))


class FusedDecoder(Decoder):
    """With ExecuTorch's kernels for language models, which change the cache without returning it."""

    def __init__(self):
        super().__init__()
        for name in ("key_heads", "value_heads"):
            self.register_buffer(name, torch.zeros(1, POSITIONS, 1, WIDTH))

    def forward(self, x, positions):
        position = positions[0].item()
        torch._check(position >= 0)
        torch._check(position < POSITIONS)
        query, key, value = (part.unsqueeze(2) for part in self.project(self.norm(x)).sin().chunk(3, -1))
        attended = torch.ops.llama.sdpa_with_kv_cache(
            query, key, value, self.key_heads, self.value_heads, position, 1, None, 0.0, True
        )
        return x + self.out(attended.flatten(2).tanh()).repeat(1, 64, 1).sin().cos().sum(1)


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(POSITIONS, WIDTH))

    def forward(self, x, positions):
        self.table.index_put_((positions,), x.sin().cos())
        return self.table.tanh().sin().cos().sum(0)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        hidden = self.first(x.sin()).erf().cos()
        hidden = hidden.view(-1, 2, 2 * WIDTH).atan().view(-1, 4 * WIDTH)
        return (self.second(hidden).sinh() + x).tanh(), hidden.amax(1)


class Counter(nn.Module):
    """Its state is smaller than its other tensors, so ExecuTorch puts it above them."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.add_(x.sin().cos().tanh().sum(0)[:4])
        return self.total * 2


def branches(x):
    def wide(y):
        return torch.cat([y, y.cos(), y.sin()]).tanh().view(3, 4, WIDTH).sum(0), y.exp()

    def nested(y):
        return torch.cond(y[0, 0] > 0, lambda z: z.sin().exp(), lambda z: z.cos().neg(), (y,)) + y, y.neg().sin()

    kept = x.sin().cos()
    one, other = torch.cond(x.sum() > 0, wide, nested, (x * 2,))
    return (one.tanh() * other).sin() + kept, one


def two_conditions(x):
    one = torch.cond(x.sum() > 0, lambda y: y.sin().cos(), lambda y: y.cos().exp().sin(), (x,))
    other = torch.cond(x[0, 0] > 0, lambda y: y.flip(0).exp().flip(1), lambda y: y.tanh().flip(0), (x,))
    return (one + other).sin()


def chained_conditions(x):
    """ExecuTorch puts the second result on the first, which is safe only because the kernels can run in place."""
    one = torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))
    return torch.cond(x[0, 0] > 0, lambda y: y.exp(), lambda y: y.tanh(), (one,)).repeat(8, 1).cos().tanh()


def mapped(x):
    return map_rows(lambda row, bias: (row.sin() + bias).cos().tanh(), x.cos().sin(), x[0].exp()).sin().cos() + x


def scanned(x):
    def step(carry, row):
        return (carry.sin() + row).tanh(), (carry * row).cos().exp()

    last, rows = scan(step, x[0].cos(), x.sin().tanh())
    return (rows.sin().cos() + last).exp()


def every_kernel(x, y):
    """Each operand dies at its kernel, so each kernel that may run in place does. The rows end in part of a vector."""
    unary = "abs acos asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 logit neg reciprocal"
    unary += " relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
    steps = [getattr(torch, name) for name in unary.split()]
    steps += [functional.elu, functional.gelu, functional.hardtanh, functional.leaky_relu]
    steps += [lambda a: a.clamp(0.3, 0.6), lambda a: a**3, lambda a: 2**a, lambda a: (a + 1).acosh()]
    steps += [lambda a: a.softmax(0), lambda a: a.softmax(1), lambda a: a.log_softmax(1)]
    steps += [lambda a: functional.layer_norm(a, a.shape[1:], y[0], y[1]), lambda a: functional.group_norm(a, 7)]
    steps += [lambda a: a.masked_fill(y > 0.5, 0.25), lambda a: torch.where(y > 0.5, a, y)]
    steps += [lambda a: a.slice_scatter(y[:2], 0, 1, 3), lambda a: a.select_scatter(y[0], 0, 2)]
    steps += [
        lambda a: a.index_put((torch.arange(2),), y[:2]),
        lambda a: a[None].expand(1, -1, -1).permute(1, 0, 2)[:, 0],
    ]
    steps += [lambda a: (((a * 99).int() & 29 | 2) ^ (y * 9).int()).bitwise_not().float()]
    steps += [lambda a: (a > 0.4).logical_not().logical_or(y > 0.7).logical_xor(y < 0.2).logical_and(y > 0.1).float()]
    for name in "add sub mul div atan2 fmod remainder maximum minimum pow floor_divide".split():  # noqa: SIM905
        steps += [lambda a, name=name: getattr(torch, name)(a, y), lambda a, name=name: getattr(torch, name)(y, a)]
    for f, part in product((torch.add, torch.sub, torch.mul, torch.div), (y[0], y[:, :1], y[0, 0])):
        steps += [lambda a, f=f, b=part: f(a, b), lambda a, f=f, b=part: f(b, a)]
    return [step(x * (0.9 - number / 1000)) for number, step in enumerate(steps)]


def self_scatters(x, order):
    """In place, these would overwrite values and indices that they have yet to read."""
    values, indices = x.sin().cos(), order + 0
    return values.index_put((order,), values).repeat(2, 1).cos(), indices.index_put((indices,), order.flip(0))


class Window(nn.Module):
    """Its state is shifted, and its old value is returned through a view."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, WIDTH))

    def forward(self, x):
        joined = torch.cat([self.rows, x.sin()])
        self.rows.copy_(joined[1:])
        return joined.cos().tanh(), joined[0].view(4, -1), x, x


class SecondArena:
    """Mixed into a planning pass, it puts the results of some kernels into another buffer."""

    def run(self, graph_module, graph_signature=None):
        for node in graph_module.graph.nodes:
            if any(name in str(node.target) for name in ("addmm", "erf", "cos")):
                node.meta["spec"].mem_id = 2
        return super().run(graph_module, graph_signature)


def rows(count=4):
    return (torch.randn(count, WIDTH),)


def step_at(position, count=1):
    return torch.randn(1, count, WIDTH), torch.arange(position, position + count)


def decoding(method="forward", first=0):
    return [(method, step_at(position)) for position in range(first, POSITIONS)]


def filling():
    return [("forward", (*rows(1), torch.tensor([position]))) for position in range(POSITIONS)]


def forward(make_inputs, count=3):
    return [("forward", make_inputs()) for _ in range(count)]


@dataclass
class Case:
    """`calls` are the methods to run, in order, with their inputs. The first call of each is exported."""

    make_modules: Callable[[], dict[str, nn.Module] | nn.Module]
    make_calls: Callable[[], list]
    planning: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    dynamic: tuple | None = None
    xnnpack: bool = False
    mixin: type | None = None

    def calls(self):
        torch.manual_seed(1)
        return self.make_calls()

    @cached_property
    def lowered(self):
        torch.manual_seed(0)
        modules = made if isinstance(made := self.make_modules(), dict) else {"forward": made}
        examples = dict(reversed(self.calls()))
        programs = {
            name: torch.export.export(module.eval().requires_grad_(False), examples[name], dynamic_shapes=self.dynamic)
            for name, module in modules.items()
        }
        partitioners = [XnnpackPartitioner(config_precisions=ConfigPrecisionType.FP32)] if self.xnnpack else None
        return to_edge_transform_and_lower(
            programs,
            partitioner=partitioners,
            constant_methods={"get_width": WIDTH} if len(modules) > 1 else None,
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )

    def export(self, path, planner=MemoryPlanningPass):
        planner = type("Planner", (self.mixin, planner), {}) if self.mixin else planner
        config = ExecutorchBackendConfig(memory_planning_pass=planner(**self.planning), **self.config)
        program = copy.deepcopy(self.lowered).to_executorch(config)
        path.write_bytes(program.buffer)
        if self.config.get("external_constants"):
            program.write_tensor_data_to_file(str(path.parent))
        return path


def two_methods():
    return dict.fromkeys(("prefill", "decode"), Decoder())


def prefill_and_decode():
    return [("prefill", step_at(0, 4)), *decoding("decode", 4)]


def both_ways():
    signs = [(sign, first) for sign in (1, -1) for first in (1, -1)]
    inputs = [torch.rand(4, WIDTH) * sign for sign, _ in signs]
    for x, (_, first) in zip(inputs, signs, strict=True):
        x[0, 0] = first
    return [("forward", (x,)) for x in inputs]


CASES = {
    "unet": Case(UNet, lambda: forward(lambda: (torch.randn(1, 2, 8, 8),))),
    "every_kernel": Case(
        lambda: Function(every_kernel), lambda: forward(lambda: tuple(torch.rand(2, 4, 301).clone().add(0.01) / 1.1))
    ),
    "self_scatters": Case(
        lambda: Function(self_scatters), lambda: forward(lambda: (*rows(), torch.tensor([1, 2, 3, 0])))
    ),
    "window": Case(
        Window, lambda: forward(lambda: rows(1), 6), config={"passes": [InitializedMutableBufferPass(["rows"])]}
    ),
    "decoder": Case(Decoder, decoding),
    "first_state": Case(
        lambda: Decoder(0.5),
        lambda: decoding(first=3),
        config={"passes": [InitializedMutableBufferPass(["keys", "values"])], "emit_mutable_buffer_names": True},
    ),
    "in_place_kernels": Case(Table, filling, config={"run_reinplace_pass": True}),
    "custom_kernels": Case(FusedDecoder, decoding),
    "channels_last": Case(
        lambda: Function(
            lambda x: ((x.sin() * x).tanh().contiguous() + x.contiguous()[:, :1]).repeat(4, 1, 1, 1).cos()
        ),
        lambda: forward(lambda: (torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),)),
    ),
    "methods": Case(
        lambda: {"count": Counter(), "small": Function(lambda x: x.sin().cos().tanh()), "layers": Layers()},
        lambda: [(name, rows(size)) for name, size in [("count", 16), ("small", 2)] * 3 + [("layers", 4)]],
    ),
    "shared_state": Case(two_methods, prefill_and_decode, planning={"share_mutable_buffers": True}),
    "state_at_one_offset": Case(
        lambda: dict.fromkeys(("first", "second"), Table()),
        lambda: [(("first", "second")[step % 2], inputs) for step, (_, inputs) in enumerate(filling())],
    ),
    "arenas": Case(Layers, lambda: forward(rows), mixin=SecondArena),
    "unplanned_input": Case(Layers, lambda: forward(rows), planning={"alloc_graph_input": False}),
    "unplanned_ends": Case(
        Layers, lambda: forward(rows), planning={"alloc_graph_input": False, "alloc_graph_output": False}
    ),
    "alignment": Case(UNet, lambda: forward(lambda: (torch.randn(1, 2, 8, 8),)), planning={"alignment": 1024}),
    "dynamic": Case(
        Layers,
        lambda: [("forward", rows(count)) for count in (4, 9, 1, 2, 9)],
        dynamic=({0: torch.export.Dim("rows", min=1, max=9)},),
    ),
    "branches": Case(lambda: Function(branches), both_ways),
    "chained_branches": Case(lambda: Function(chained_conditions), both_ways),
    "map": Case(lambda: Function(mapped), lambda: forward(rows)),
    "scan": Case(lambda: Function(scanned), lambda: forward(rows)),
    "xnnpack_decoder": Case(Decoder, decoding, xnnpack=True, config={"extract_delegate_segments": False}),
    "xnnpack_unet": Case(UNet, lambda: forward(lambda: (torch.randn(1, 2, 8, 8),)), xnnpack=True),
    "external_weights": Case(Layers, lambda: forward(rows), config={"external_constants": True}),
}
SAMPLES = ("unet", "shared_state", "methods", "branches", "scan", "xnnpack_decoder", "dynamic")


def run(path, calls, weights=None):
    """The bytes of each call's outputs. In this runtime the methods of a program are given the same buffers."""
    if weights:
        module = portable_lib._load_for_executorch(str(path), str(weights))
        outputs = [module.run_method(name, inputs) for name, inputs in calls]
    else:
        program = Runtime.get().load_program(path)
        methods = {name: program.load_method(name) for name in dict(calls)}
        outputs = [[output.clone() for output in methods[name].execute(inputs)] for name, inputs in calls]
    return [[(output.shape, output.numpy().tobytes()) for output in of_call] for of_call in outputs]


def buffer_sizes(path):
    """By method, as ExecuTorch's own reader finds them."""
    program = deserialize_pte_binary(path.read_bytes()).program
    return {method.name: method.non_const_buffer_sizes[1:] for method in program.execution_plan}


if __name__ == "__main__":
    for name in sys.argv[2:] or SAMPLES:
        CASES[name].export(Path(sys.argv[1], f"{name}.pte"))
