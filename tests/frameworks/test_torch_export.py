"""Exported programs against torch itself: its storages, its sizes, and its results when run inside our arena."""

import operator

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import memplan
from memplan.formats.operators import operator_table
from memplan.formats.torch.layouts import DTYPES
from memplan.model.dtypes import tensor_bytes
from region_walks import assert_every_path_is_safe


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardswish())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(32, 5))

    def forward(self, x):
        x = self.stem(x)
        y = self.block(x)
        y += x
        return self.head(y.relu())


def views(x):
    y = x + 1
    t = y.transpose(1, 2)
    parts = [*y.chunk(2, 1), *t.unbind(2), *y.split([1, 3], 1), y[:, ::2, 1:], y.mT]
    parts += [t.reshape(-1), y.reshape(-1), t.contiguous(), y.contiguous(), t.flatten(1), y.flatten(1), t.ravel()]
    parts += [y[:, :, :3].reshape(-1, 3), y[:, :2].reshape(-1, 6), y[..., ::2].ravel(), y.unflatten(2, (2, 3))]
    parts += [y.to(torch.float32), y.to(torch.float64), y.to(torch.float32, copy=True), y.type_as(x), y.detach()]
    parts += [
        y[:, :1].expand(-1, 4, -1),
        y[:, :1].expand(-1, 4, -1).contiguous(),
        y.diagonal(0, 1, 2),
        y.narrow(2, 2, 3),
    ]
    parts += [y.view(torch.int16), y.unfold(2, 2, 2), y.movedim(0, 2), *torch.broadcast_tensors(y[:, :1], y), +y]
    parts += [y[:, 1].as_strided((3,), (1,), 0), nn.functional.dropout(y, training=False), y.clone(), y[:, 2:2]]
    return [part * 2 for part in parts]


def mutations(x):
    y = x * 2
    y[:, 0] = 1
    y[:, 1:3].mul_(3)
    z = torch.add(y, 1, out=torch.empty_like(y))
    mask = z > 2
    mask &= y < 5
    square = z[:, :, :4] * 1
    square = square + square.transpose(1, 2)
    return square.sigmoid() * y[:, :1, :4], z.masked_fill_(mask, 0), y.new_zeros(3), 7, None


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()


MODELS = {
    "residual": (lambda: Residual().eval(), (3, 8, 8)),
    "channels_last": (lambda: Residual().eval().to(memory_format=torch.channels_last), (3, 8, 8)),
    "encoder": (encoder, (6, 16)),
    "views": (lambda: Function(views), (4, 6)),
    "mutations": (lambda: Function(mutations), (4, 6)),
}


def exported(name, form):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    dynamic = ({0: Dim("batch", max=64)},) if form == "dynamic" else None
    program = export(make(), (torch.randn(3, *shape),), dynamic_shapes=dynamic)
    program = program.run_decompositions() if form == "decomposed" else program
    return program, torch.randn(5 if dynamic else 3, *shape), {"batch": 5} if dynamic else None


class Recorder(torch.fx.Interpreter):
    """Runs a program eagerly. Every tensor stays alive, so that no address is used twice."""

    def __init__(self, program):
        super().__init__(program.graph_module, garbage_collect_values=False)
        self.program = program

    def tensors(self, x):
        state = self.program.state_dict | self.program.constants
        given = [state[spec.target].detach().clone() for spec in self.program.graph_signature.input_specs[:-1]]
        with torch.no_grad():
            self.outputs = self.run(*given, x.clone())
        return {node.name: value for node, value in self.env.items() if isinstance(value, torch.Tensor)}


class InArena(Recorder):
    """Moves each result to its planned bytes at once, so that whatever the plan lets it land on is lost."""

    def __init__(self, program, plan):
        super().__init__(program)
        self.plan, self.arena = plan, torch.zeros(plan.summary.arena_bytes + 16, dtype=torch.uint8)
        self.registers = {register.id: register for register in plan.graph.registers}

    def run_node(self, node):
        value = super().run_node(node)
        if isinstance(value, tuple | list) and node.op == "call_function":
            names = {user.args[1]: user.name for user in node.users if user.target is operator.getitem}
            return [self.placed(names.get(index), item) for index, item in enumerate(value)]
        return value if node.target is operator.getitem else self.placed(node.name, value)

    def placed(self, name, value):
        if name not in self.plan.placements or not value.numel():
            return value
        register, offset = self.registers[name], self.plan.placements[name].offset
        span = self.arena[offset : offset + register.bytes].view(value.dtype)
        tensor = (
            span.view(register.shape) if register.strides is None else span.as_strided(register.shape, register.strides)
        )
        return tensor if register.view_of else tensor.copy_(value.clone())


def root(registers, name):
    return root(registers, registers[name].view_of) if registers[name].view_of else name


@pytest.mark.parametrize("form", ["default", "decomposed", "dynamic"])
@pytest.mark.parametrize("name", MODELS)
def test_storages_sizes_and_results_are_torchs(name, form, tmp_path):
    program, x, dims = exported(name, form)
    graph = memplan.from_exported_program(program, dims=dims)
    torch.export.save(program, tmp_path / "model.pt2")
    assert memplan.load(tmp_path / "model.pt2", dims=dims) == graph

    eager = Recorder(program)
    real, registers = eager.tensors(x), {register.id: register for register in graph.registers}
    checked = [name for name in real if name in registers and real[name].numel()]
    assert len(checked) > 10
    first_in_storage = {}
    for name in checked:
        tensor, base = real[name], root(registers, name)
        assert first_in_storage.setdefault(tensor.untyped_storage().data_ptr(), base) == base, name
        assert registers[name].shape == tuple(tensor.shape), name
        if base in real:
            assert tensor.data_ptr() - real[base].data_ptr() == registers[name].view_offset, name
            # The functional form of copy_ clones all of a slice's storage, but touches only the slice.
            assert base == "copy" or tensor.untyped_storage().nbytes() == registers[base].bytes, name
    assert len(set(first_in_storage.values())) == len(first_in_storage)

    planned = InArena(program, memplan.plan(graph, effort=0))
    planned.tensors(x)
    for ours, theirs in zip(planned.outputs, eager.outputs, strict=True):
        torch.testing.assert_close(ours, theirs)


def test_the_body_of_no_grad_is_planned_in_line():
    def frozen(x):
        with torch.no_grad():
            y = (x + 1).relu()
        return y * x

    graph = memplan.from_exported_program(export(Function(frozen), (torch.randn(4, requires_grad=True),)))
    assert [task.op for task in graph.tasks] == ["add", "relu", "mul"]
    assert memplan.plan(graph, inplace=False).summary.arena_bytes == 48


def test_a_size_of_1_never_frees_bytes_that_torch_still_refers_to():
    program = export(
        Function(lambda x: ((x + 1)[:, :2].reshape(-1), x * 2, x * 3)),
        (torch.randn(3, 4),),
        dynamic_shapes=({0: Dim("batch")},),
    )
    real = Recorder(program).tensors(torch.randn(1, 4))
    assert real["reshape"].data_ptr() == real["add"].data_ptr()
    registers = {
        register.id: register for register in memplan.from_exported_program(program, dims={"batch": 1}).registers
    }
    assert registers["reshape"].view_of == "add"


def test_dtype_numbers_are_torchs():
    from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

    assert {int(code): str(dtype).removeprefix("torch.") for dtype, code in _TORCH_TO_SERIALIZE_DTYPE.items()} == DTYPES


def test_buffers_and_inputs_are_updated_however_the_mutation_is_written():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            self.calls += 1
            return (x.mul_(2) + self.calls).exp()

    program = export(Counter(), (torch.randn(4),))
    for graph in map(memplan.from_exported_program, (program, program.run_decompositions())):
        assert {name for task in graph.tasks for name in task.updates} == {"b_calls", "x"}
        assert "x" in graph.outputs


def test_only_a_training_norm_has_statistics_for_a_clone_to_leave_out():
    for training, expected in ((True, [("b_running_mean", "b_running_var")]), (False, [])):
        graph = memplan.from_exported_program(export(nn.BatchNorm1d(3).train(training), (torch.randn(4, 3),)))
        assert [task.statistics for task in graph.tasks if task.statistics] == expected


def test_every_listed_operator_that_torch_calls_random_has_effects():
    for name, row in operator_table("memplan.formats.torch").items():
        packet = getattr(torch.ops.aten, name.partition(".")[0])
        for overload in (getattr(packet, overload) for overload in packet.overloads()):
            by_argument = any(argument.name == "dropout_p" for argument in overload._schema.arguments)
            assert row.effects or by_argument or torch.Tag.nondeterministic_seeded not in overload.tags, name


def test_a_size_that_depends_on_data_is_refused_until_it_is_given():
    program = export(Function(lambda x: x.nonzero().t()), (torch.randn(6),))
    with pytest.raises(memplan.InputError, match=r"'nonzero' cannot be sized.*--size"):
        memplan.from_exported_program(program)
    assert memplan.plan(memplan.from_exported_program(program, sizes={"nonzero": 48})).summary.arena_bytes == 72


def test_two_dimensions_stay_apart_and_derived_ones_follow():
    class Join(nn.Module):
        def forward(self, x, y):
            return torch.cat([x, y])[::2] + 1

    shapes = ({0: 2 * Dim("half", min=2, max=50)}, {0: Dim.DYNAMIC})
    program = export(Join(), (torch.randn(6, 2), torch.randn(6, 2)), dynamic_shapes=shapes)
    with pytest.raises(memplan.InputError, match="does not say"):
        memplan.from_exported_program(program, dims={"batch": 8})
    with pytest.raises(memplan.InputError, match="cannot be 7"):
        memplan.from_exported_program(program, shapes={"x": (7, 2), "y": (5, 2)})
    graph = memplan.from_exported_program(program, shapes={"x": (8, 2), "y": (5, 2)})
    assert graph.registers[-1].shape == tuple(program.module()(torch.randn(8, 2), torch.randn(5, 2)).shape)


def branches_and_loop(x):
    scale = x.exp()
    first = torch.cond(x.sum() > 0, lambda v: v.sin() * 2, lambda v: v.cos(), (x,))
    second = torch.cond(x.mean() > 1, lambda v: v + 1, lambda v: v.tanh() - 1, (x,))
    start = (torch.zeros((), dtype=torch.int64), first * 1, second * 1)
    _, a, b = torch.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, (b * scale).relu() + 1, a.tanh()), start)
    return first + second + a + b


def test_branches_and_loops_are_safe_on_every_path():
    graph = memplan.from_exported_program(export(Function(branches_and_loop), (torch.randn(8, 8),)))
    assert [task.op for task in graph.tasks].count("cond") == 2
    assert_every_path_is_safe(memplan.plan(graph, effort=0))


def test_a_training_step_keeps_its_loss_and_gradients():
    from torch.export.experimental import _export_forward_backward

    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))

        def forward(self, x):
            return self.net(x).square().mean()

    graph = memplan.from_exported_program(_export_forward_backward(export(Loss(), (torch.randn(4, 8),))))
    sizes = {register.id: register.bytes for register in graph.registers}
    assert sorted(sizes[name] for name in graph.outputs) == [4, 8, 64, 128, 512]


def test_a_module_that_was_not_exported_is_refused():
    with pytest.raises(memplan.InputError, match=r"torch\.export\.export"):
        memplan.from_exported_program(nn.Linear(2, 2))


def cut_by_data(x):
    n = x[0, 0].long().item()
    torch._check(n >= 0)
    torch._check(n <= 10)
    y = x * 2
    head, tail, left = y.narrow(0, 0, n), y.narrow(0, n, 10 - n), y.narrow(1, 0, n)
    parts = [head.relu(), tail.relu(), head @ tail.t(), torch.cat([tail, tail, head]), y.new_zeros(n % 4, 3)]
    return [part + 1 for part in (*parts, head.reshape(-1), left.clone().t(), left.contiguous(), tail.reshape(-1))]


def test_sizes_that_depend_on_data_are_the_largest_of_any_run():
    program = export(Function(cut_by_data), (torch.ones(10, 10),))
    graph = memplan.from_exported_program(program, dims={"u0": 10})
    registers, largest = {register.id: register for register in graph.registers}, {}
    for n in range(11):
        real = Recorder(program).tensors(torch.full((10, 10), float(n)))
        for name in (name for name in real if name in registers and real[name].numel()):
            tensor, register, base = real[name], registers[name], root(registers, name)
            span = tensor_bytes(tensor.shape, "int8", tensor.stride()) * tensor.element_size()
            largest[name] = max(largest.get(name, 0), span)
            start = tensor.data_ptr() - real[base].data_ptr()
            assert register.view_offset <= start <= register.view_offset + register.bytes - span, (name, n)
            owner = next(other for other in real if storage_of(real[other]) == storage_of(tensor))
            assert owner == base or not registers[owner].enable_mem_sharing, (name, n)
    own = {name: size for name, size in largest.items() if registers[name].view_of is None}
    assert len(own) > 15 and own == {name: registers[name].bytes for name in own}


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


def test_the_shape_of_a_result_sizes_all_that_follow_from_it():
    program = export(Function(lambda x: (x.nonzero().float() * 2, x[x > 1].exp())), (torch.randn(6, 2),))
    with pytest.raises(memplan.InputError, match=r"2 tensors cannot be sized.*\n.*'nonzero'.*\n.*'index'[^\n]*$"):
        memplan.from_exported_program(program)
    graph = memplan.from_exported_program(program, shapes={"nonzero": (5, 2), "index": (3,)})
    assert [r.shape for r in graph.registers if r.id in graph.outputs] == [(5, 2), (3,)]


def both_ways(program, folder):
    torch.export.save(program, folder / "model.pt2")
    return memplan.from_exported_program(program), memplan.load(folder / "model.pt2")


def tied_layers():
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(3)))
    model[2].weight = model[0].weight
    return model


def test_tied_weights_are_counted_once(tmp_path):
    model = tied_layers()
    for graph in both_ways(export(model, (torch.randn(2, 8),)), tmp_path):
        assert memplan.plan(graph).summary.external_bytes == sum(weight.nbytes for weight in model.parameters())


def test_weights_on_the_meta_device_are_tied_only_where_that_is_known(tmp_path):
    with torch.device("meta"):
        graphs = both_ways(export(tied_layers(), (torch.randn(2, 8),)), tmp_path)
    assert [memplan.plan(graph).summary.external_bytes for graph in graphs] == [512, 768]
    assert "may be tied" in graphs[1].notes[0]


def test_a_tensor_subclass_takes_the_bytes_of_the_tensors_inside_it(tmp_path):
    from torch.testing._internal.two_tensor import TwoTensor

    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))
    model[0].weight = model[1].weight = nn.Parameter(TwoTensor(torch.randn(8, 8), torch.randn(8, 8)))
    for graph in both_ways(export(model, (torch.randn(2, 8),)), tmp_path):
        assert memplan.plan(graph).summary.external_bytes == 2 * 256
