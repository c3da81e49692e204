import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_plans"
CASES = ROOT / "tests" / "data" / "cases"
FAULTS = ROOT / "tests" / "data" / "faults"
CORPUS = ROOT.parent / "shared" / "corpus"
MEMPLAN = [sys.executable, "-m", "memplan_cli"]

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not beside the checkout")
