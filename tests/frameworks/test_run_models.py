"""Real models, run at their full size."""

import json

import numpy as np
import pytest

import arena_plans
import memplan
from arena_models import with_random_weights
from arena_plans import arena_of
from memplan.runtimes.onnx_reference.evaluation import compare_runs, model_of
from places import CORPUS, needs_corpus

pytestmark = pytest.mark.usefixtures("chosen_device")


@pytest.mark.parametrize(("name", "tensors"), [("squeezenet", 67), ("resnet50", 177)])
def test_a_network_is_bit_identical_to_its_unshared_run(name, tensors, tmp_path):
    plan = memplan.plan(memplan.load(with_random_weights(name, tmp_path)))
    arena = arena_of(plan)
    comparison = compare_runs(model_of(plan.graph), arena)
    assert not comparison.differences and comparison.tensors >= tensors
    scores = np.ravel(arena[plan.graph.outputs[0]].tolist())
    assert np.isfinite(scores).all() and len(set(scores)) > 100  # or the comparison would say little


@needs_corpus
@pytest.mark.parametrize("pattern", ["oneflow/*.plan.pb.gz", "tflite/*.tflite"])
def test_the_corpus_runs_clean(cli, pattern):
    paths = sorted(CORPUS.glob(pattern))
    assert paths
    for path in paths:
        result = cli("run", path, "--device", arena_plans.DEVICE, "--iterations", 3, "--orders", 2, "--json")
        assert result.exit_code == 0 and json.loads(result.stdout)["clean"], (path.name, result.output)
