import pytest

from memplan.formats.tflite.model import parse_model
from memplan.runtimes.tflite_micro.resolver import resolver_lines
from tflite_models import ROW, Net, serialised


def net_of(*ops):
    net = Net()
    x = net.input(ROW)
    for op in ops:
        x = net.op(op, x)
    return net.returning(x)


def lines_of(*nets):
    return resolver_lines(parse_model(serialised(*nets)))


def test_each_operator_of_any_subgraph_is_added_once():
    assert lines_of(net_of("TANH", "RELU6", "TANH"), net_of("HARD_SWISH", "TANH")) == [
        "tflite::MicroMutableOpResolver<3> resolver;",
        "resolver.AddHardSwish();",
        "resolver.AddRelu6();",
        "resolver.AddTanh();",
    ]


@pytest.mark.parametrize(
    ("op", "method"),
    [
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D"),
        ("L2_POOL_2D", "L2Pool2D"),
        ("BATCH_MATMUL", "BatchMatMul"),
        ("BATCH_TO_SPACE_ND", "BatchToSpaceNd"),
        ("CUMSUM", "CumSum"),
        ("PADV2", "PadV2"),
        ("SELECT_V2", "SelectV2"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"),
        ("SignalPCAN", "PCAN"),
        ("TFLite_Detection_PostProcess", "DetectionPostprocess"),
        ("ethos-u", "EthosU"),
    ],
)
def test_method_names(op, method):
    assert lines_of(net_of(op))[1:] == [f"resolver.Add{method}();"]


def test_a_builtin_with_no_kernel_takes_no_place():
    assert lines_of(net_of("ATAN2", "TANH")) == [
        "tflite::MicroMutableOpResolver<1> resolver;",
        "resolver.AddTanh();",
        "// TFLite Micro has no kernel for ATAN2.",
    ]


def test_a_custom_name_stays_inside_its_quotes():
    [_, line] = lines_of(net_of('a"*/\né1'))
    assert line == r'resolver.AddCustom("a\042\052\057\012\303\2511", Register_A_1());  // your own kernel'
