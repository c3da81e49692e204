"""The tail and the smallest arena of the `host` target, against the real tflite-micro interpreter."""

import faulthandler
import os
import random
import re

import pytest
from tflite_micro.python.tflite_micro import runtime

from memplan.formats.tflite.model import parse_model
from memplan.formats.tflite.stored import layout_of
from memplan.formats.tflite.writing import with_offsets
from memplan.runtimes.tflite_micro.kernels import HOST
from memplan.runtimes.tflite_micro.records import kernel_records
from memplan.runtimes.tflite_micro.scratch import scratch_requests
from memplan.runtimes.tflite_micro.tail import arena_needs
from places import CORPUS, needs_corpus
from tflite_every_kernel import every_kernel
from tflite_kernels import random_cnn
from tflite_models import ROW, Net, serialised

KERNELS = dict(every_kernel())
NOT_LOADED = {"kws_hybrid_float32", "mobilenet_v1_025_128_uint8", "person_detect_vela"}
PUBLIC = [path for folder in ("tflite", "microcontroller") for path in sorted((CORPUS / folder).glob("*.tflite"))]


def starts(data, arena):
    """In a child, because a short arena can crash the runtime."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        faulthandler.disable()
        runtime.Interpreter.from_bytes(data, arena_size=arena)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.fixture
def check(capfd):
    def check(data, slack=0):
        runtime.Interpreter.from_bytes(data, arena_size=1 << 22).print_allocations()
        head, tail = map(int, re.findall(r"Arena allocation (?:head|tail) (\d+)", capfd.readouterr().err))
        model = parse_model(data)
        needs = arena_needs(model, HOST, head, {each: scratch_requests(model, each, HOST) for each in model.operations})
        assert (needs.tail, needs.unknown) == (tail, ())
        assert starts(data, needs.total)
        assert not starts(data, needs.total - slack - 16)
        return needs

    return check


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel(check, name):
    # These allocate after their last temporary. The runtime does not notice if its tail then overwrites one.
    overwrites = re.match("GATHER|FULLY_CONNECTED-per-channel|TFLM_DECODE|pruned", name)
    check(KERNELS[name], slack=128 if overwrites else 0)


def test_every_kernel_has_a_model():
    tried = {operation.op for data in KERNELS.values() for operation in parse_model(data).operations}
    assert set(kernel_records(HOST)) - tried == {"ethos-u"}


@needs_corpus
@pytest.mark.parametrize("path", [path for path in PUBLIC if path.stem not in NOT_LOADED], ids=lambda path: path.stem)
def test_corpus(check, path):
    check(path.read_bytes())


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(check, seed):
    check(serialised(random_cnn(random.Random(seed), "int8" if seed % 2 else "float32")))


def test_offsets_do_not_spare_the_planner_its_work_space(check):
    net = Net()
    x = net.input((1, 4))
    for _ in range(30):
        x = net.op("NEG", x)
    model = parse_model(data := serialised(net.returning(x)))
    assert check(with_offsets(model, layout_of(model).offsets)) == check(data)


def test_a_variable_with_an_offset_leaves_the_tail(check):
    net = Net()
    net.returning(net.op("ADD", net.input(ROW), net.tensor(ROW, variable=True)))
    assert check(serialised(net)).tail - check(serialised(net, offsets=[-1, 0, -1])).tail == 64
