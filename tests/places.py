import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_plans"
CASES = ROOT / "tests" / "cases"
FAULTS = ROOT / "tests" / "data" / "faults"
CORPUS = ROOT.parent / "shared" / "corpus"
MEMPLAN = [sys.executable, "-m", "memplan_cli"]

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not beside the checkout")
