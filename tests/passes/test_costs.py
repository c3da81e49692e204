"""Flops from shapes. Each expected figure is written as the product that defines it."""

import math

import pytest

import memplan
from memplan.model.graph import Graph, Register, Task
from memplan.passes.costs import task_costs

X, W, Y = (16, 6, 14, 14), (16, 6, 5, 5), (16, 16, 10, 10)
WINDOWS = 16 * 16 * 10 * 10 * 6 * 5 * 5


def cost(op, operands, results, view=False, **keys):
    shapes = [*operands, *results]
    names = tuple(map(str, range(len(shapes))))
    registers = [
        Register(id=name, bytes=4 * math.prod(shape), shape=shape, view_of="0" if view and name != "0" else None)
        for name, shape in zip(names, shapes, strict=True)
    ]
    task = Task(id="t", op=op, reads=names[: len(operands)], writes=names[len(operands) :], order_in_graph=0, **keys)
    return task_costs(Graph(registers=tuple(registers), tasks=(task,)))[0]


@pytest.mark.parametrize(
    ("op", "operands", "results", "multiply_adds"),
    [
        ("matmul", [(3, 5), (5, 7)], [(3, 7)], 3 * 5 * 7),
        ("matmul", [(7, 5), (3, 5)], [(3, 7)], 3 * 5 * 7),
        ("MatMul", [(4, 4)], [(4, 4)], 4 * 4 * 4),
        ("MatMul", [(2, 1, 3, 5), (6, 5, 7)], [(2, 6, 3, 7)], 2 * 6 * 3 * 5 * 7),
        ("batch_matmul", [(8, 4, 64, 32), (8, 4, 32, 64)], [(8, 4, 64, 64)], 8 * 4 * 64 * 32 * 64),
        ("broadcast_matmul", [(8, 64, 128), (128, 128)], [(8, 64, 128)], 8 * 64 * 128 * 128),
        ("broadcast_matmul_grad_b", [(8, 64, 512), (8, 64, 128)], [(128, 512)], 8 * 64 * 128 * 512),
        ("addmm", [(64, 64), (64, 4), (4, 64)], [(64, 64)], 64 * 4 * 64),
        ("aten.linear.default", [(1, 16), (32, 16), (32,)], [(1, 32)], 16 * 32),
        ("FULLY_CONNECTED", [(1, 5, 5, 16), (10, 400), (10,)], [(1, 10)], 400 * 10),
        ("QLinearMatMul", [(3, 5), (), (), (5, 7), (), ()], [(3, 7)], 3 * 5 * 7),
        ("matmul_v2_grad", [(2, 84), (84, 10), (2, 10)], [(2, 84), (84, 10)], 2 * 2 * 84 * 10),
        ("matmul_grad", [(2, 84), (84, 10), (2, 10)], [(84, 10)], 2 * 84 * 10),
        ("conv2d", [X, W], [Y, (1,)], WINDOWS),
        ("conv2d", [W, X], [Y], WINDOWS),
        ("com.microsoft.FusedConv", [X, W, (16,)], [Y], WINDOWS),
        ("conv_data_grad", [X, W, Y], [X, (1,)], WINDOWS),
        ("conv_filter_grad", [X, Y], [W, (1,)], WINDOWS),
        ("conv2d_grad", [X, W, Y], [X, W], 2 * WINDOWS),
        ("convolution_backward", [Y, X, W], [W, (16,)], WINDOWS),
        ("ConvTranspose", [Y, W], [X], WINDOWS),
        ("convolution", [Y, W], [X], WINDOWS),
        ("Conv", [(1, 8, 9, 9), (12, 2, 3, 3)], [(1, 12, 7, 7)], 12 * 7 * 7 * 2 * 3 * 3),
        ("depthwise_conv2d", [(1, 32, 8, 8), (32, 1, 3, 3)], [(1, 32, 8, 8)], 32 * 8 * 8 * 3 * 3),
        ("CONV_2D", [(1, 49, 10, 1), (64, 10, 4, 1), (64,)], [(1, 25, 5, 64)], 25 * 5 * 64 * 10 * 4),
        ("DEPTHWISE_CONV_2D", [(1, 25, 5, 64), (1, 3, 3, 64), (64,)], [(1, 25, 5, 64)], 25 * 5 * 64 * 3 * 3),
        ("TRANSPOSE_CONV", [(4,), (5, 3, 3, 2), (1, 4, 4, 2)], [(1, 8, 8, 5)], 4 * 4 * 2 * 5 * 3 * 3),
        ("scaled_dot_product_attention", [(2, 9, 4), (2, 7, 4), (2, 7, 5)], [(2, 9, 5)], 2 * 9 * 7 * (4 + 5)),
    ],
)
def test_a_product_costs_twice_its_multiply_adds(op, operands, results, multiply_adds):
    assert cost(op, operands, results) == 2 * multiply_adds


@pytest.mark.parametrize("op", ["relu", "mul", "QuantizeLinear", "conv2d", None])
def test_anything_else_costs_its_largest_operand(op):
    assert cost(op, [(3, 5), (5,)], [(3,)]) == 15


def test_a_view_is_free_and_a_given_cost_stands():
    assert cost("reshape", [(3, 5)], [(15,)], view=True) == 0
    assert cost("matmul", [(3, 5), (5, 7)], [(3, 7)], cost=2.5) == 2.5


def costs_with_traffic(price):
    shapes = {"table": (1000, 8), "ids": (4,), "rows": (4, 8), "relu": (4, 8), "product": (4, 1000)}
    tasks = [("embedding", ["table", "ids"], "rows"), ("relu", ["rows"], "relu"), ("mm", ["relu", "table"], "product")]
    document = {
        "attrs": {"flops_per_byte": price},
        "inputs": ["table", "ids"],
        "registers": [{"id": name, "shape": list(shape), "dtype": "float32"} for name, shape in shapes.items()],
        "tasks": [{"id": op, "op": op, "reads": reads, "writes": [result]} for op, reads, result in tasks],
    }
    return task_costs(memplan.load(document))


def test_traffic_adds_the_bytes_moved_and_a_lookup_reads_only_its_rows():
    added = [after - before for before, after in zip(costs_with_traffic(0), costs_with_traffic(8), strict=True)]
    assert added == [8 * (128 + 128), 8 * (128 + 128), 8 * (128 + 32_000 + 16_000)]


def test_a_price_of_traffic_that_is_no_number_is_refused():
    with pytest.raises(memplan.InputError, match="flops_per_byte must be a number"):
        costs_with_traffic("high")


def test_attentions_gradients_take_five_products():
    query = (2, 4, 16, 8)
    op = "_scaled_dot_product_efficient_attention_backward"
    assert cost(op, [query] * 5, [query] * 3) == 2 * 5 * 2 * 4 * 16 * 16 * 8
