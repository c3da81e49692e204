"""`memplan run` on real models, and on a corrupted plan as a control.

    python benchmarks/run_corpus.py [--device cuda]

The models are the corpus's where it lies beside the checkout, and otherwise the samples. A CPU shrinks them.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

import memplan
from memplan.formats.memplan_json.plans import write_plan
from memplan_cli.main import main as command

ROOT = Path(__file__).resolve().parent.parent
_PATTERNS = ("oneflow/*.plan.pb.gz", "tflite/*.tflite", "executorch/*.pte*")


def outcome(path: Path, device: str, *flags: str) -> str:
    """Either "clean" or "corrupt", or else why it did not run."""
    result = CliRunner().invoke(command, ["run", str(path), "--device", device, "--orders", "1", "--json", *flags])
    if result.exit_code not in (0, 1) or not result.stdout:
        return result.stderr.strip() or repr(result.exception)
    entry = json.loads(result.stdout)
    return "clean" if entry["clean"] else "corrupt" if entry["run"] and entry["run"]["corruptions"] else "not run"


def control(device: str) -> str:
    """Every register at offset 0."""
    plan = memplan.plan(memplan.load(ROOT / "sample_plans" / "tflite" / "small_cnn.tflite"), inplace=False)
    placements = {name: placement._replace(offset=0) for name, placement in plan.placements.items()}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "corrupted.json").write_bytes(write_plan(replace(plan, placements=placements)))
        return outcome(path, device, "--no-verify")


def main() -> int:
    parser = argparse.ArgumentParser(description="Run real models in their arenas.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    folder = corpus if (corpus := ROOT.parent / "shared" / "corpus").is_dir() else ROOT / "sample_plans"
    flags = ["--effort", "0", *(["--scale"] if device == "cpu" else [])]
    found = {path.name: outcome(path, device, *flags) for pattern in _PATTERNS for path in sorted(folder.glob(pattern))}
    failures = {name: what for name, what in found.items() if what != "clean"}
    print(f"{len(found) - len(failures)} of {len(found)} models of {folder.name}/ ran clean on {device}.")
    print(*(f"- {name}: {what}" for name, what in failures.items()), sep="\n")
    print(f"The corrupted plan: {(caught := control(device))}.")
    return int(bool(failures) or not found or caught != "corrupt")


if __name__ == "__main__":
    raise SystemExit(main())
