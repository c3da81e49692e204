"""The C++ core refuses bad arguments and never crashes on them. .ci/sanitize runs this under the sanitizers."""

import random
from functools import cache

import numpy as np
import pytest

import memplan
from memplan import _native
from mutations import ODD_NUMBERS, ROUNDS
from places import SAMPLES

ENTRY_POINTS = sorted(name for name in dir(_native) if not name.startswith("_"))


@cache
def real_calls():
    """What each entry point is given in ordinary use."""
    calls = {name: [] for name in ENTRY_POINTS}

    def recording(name, function):
        def record(*arguments, **keywords):
            if any(np.size(value) > 1 for value in (*arguments, *keywords.values())):
                calls[name].append((arguments, keywords))
            return function(*arguments, **keywords)

        return record

    with pytest.MonkeyPatch.context() as patch:
        for name in ENTRY_POINTS:
            patch.setattr(_native, name, recording(name, getattr(_native, name)))
        use_everything()
    return calls


def use_everything():
    memplan.pack([0, 0, 1, 2], [2, 1, 3, 4], [4, 2, 3, 5], pinned=[0, 4, 8, 0])
    memplan.plan(memplan.load(SAMPLES / "buffers.csv"), effort=0.001)
    memplan.plan(memplan.load(SAMPLES / "pipeline.json"), mode="blocks", effort=0.001)
    training = memplan.load(SAMPLES / "training_step.json", dims={"batch": 32})
    memplan.plan(training, reorder=True, recompute=True, capacity=1, effort=0.001)
    memplan.pipeline(training, stages=2, microbatches=2, effort=0)


def mutated(rng, value):
    if not isinstance(value, np.ndarray):
        return rng.choice(ODD_NUMBERS) if type(value) is int else value
    value, action = value.copy(), rng.random()
    if action < 0.1 or not value.size:
        return rng.choice([value[:-1], value[:0], np.concatenate([value, value]), value.ravel()[1:]])
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.randrange(value.size)
        near = [min(int(value.flat[at]) + 1, 2**62), max(int(value.flat[at]) - 1, -1), rng.choice(value.flat)]
        value.flat[at] = rng.choice(ODD_NUMBERS if action < 0.5 else near)
    return value


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_mutated_arguments(name):
    assert real_calls()[name], "use_everything must reach this entry point"
    rng, refused, rounds = random.Random(name), 0, 10 * ROUNDS
    for _ in range(rounds):
        arguments, keywords = rng.choice(real_calls()[name])
        given = dict(enumerate(arguments)) | keywords
        arrays = [key for key, value in given.items() if isinstance(value, np.ndarray) or key == "capacity"]
        for key in rng.choices(arrays, k=rng.choice([1, 1, 2])):
            given[key] = mutated(rng, given[key])
        arguments = [given.pop(index) for index in range(len(arguments))]
        try:
            getattr(_native, name)(*arguments, **given)
        except ValueError:
            refused += 1
    assert 0 < refused < rounds
