"""Plans with all that a picture can get wrong: several memories, overlap, blocks, parts, padding and pipelines."""

from dataclasses import replace
from functools import cache

import memplan
from part_graphs import strips
from pipeline_programs import mlp_training
from places import SAMPLES
from report_cases import line_of_tasks

LENET = SAMPLES / "oneflow" / "lenet_train.plan.pb.gz"
PADDLE_LENET = SAMPLES / "paddle" / "lenet_train.json.gz"
SMALL_CNN = SAMPLES / "tflite" / "small_cnn.tflite"
QUICK = {"effort": 0.01, "threads": 1}


def _planned(model, **options):
    return memplan.plan(memplan.load(model), **QUICK, **options)


def _padded():
    """48.125 KiB is a half, which Python and JavaScript round in different ways."""
    graph = line_of_tasks([8, 49_280, 1_152, 1_408, 1_664, 1_920], alignment=128)
    graph["registers"][3]["register_num"] = 3
    return _planned(graph)


def two_memory_stages():
    program = mlp_training(4, 4)
    for register in program["registers"][::5]:
        register["memory"] = "host"
    return program


_MAKERS = {
    "memories": lambda: _planned(LENET),
    "blocks": lambda: _planned(SAMPLES / "two_towers.json", mode="blocks"),
    "overlap": lambda: _planned(SMALL_CNN, target="cortex-m4", overlap=True),
    "parts": lambda: _planned(strips()),
    "padded": _padded,
    "pipeline": lambda: memplan.pipeline(mlp_training(4, 4), microbatches=3, **QUICK).plan,
}
NAMES = tuple(_MAKERS)


@cache
def drawn_plan(name):
    return _MAKERS[name]()


def tight_capacity(plan):
    """The largest memory misses it by a tenth, and every other fits."""
    needed = plan.needed_bytes
    largest = max(needed, key=needed.get)
    return {name: size * 9 // 10 if name == largest else size + 64 for name, size in needed.items()}


def unsafe_plan(count=200):
    """Two small registers far from the peak collide, at step 151."""
    plan = _planned(line_of_tasks([5000] * 100 + [64] * (count - 100)))
    return replace(plan, placements={**plan.placements, "r151": plan.placements["r150"]})
