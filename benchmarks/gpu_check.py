"""Everything of memplan's that needs a GPU, in one run with no network. docs/internals/gpu.md explains it.

    python benchmarks/gpu_check.py gather wheels     # where there is a network
    python benchmarks/gpu_check.py run wheels        # where there are a GPU, CuPy, torch and a C++20 compiler

It imports only the standard library, installs only into a temporary folder, and writes gpu-results/results.md.
"""

import argparse
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
_MOST_WHEEL_BYTES = 50_000_000
_MODELS = ("decoder", "encoder", "vision_transformer", "resnet")
_DESCRIBE = """
import sys, cupy, torch
if sys.argv[1] == "cuda":
    print(f"{torch.cuda.get_device_name()}, driver {cupy.cuda.runtime.driverGetVersion()}.")
print(f"Python {sys.version.split()[0]}, CuPy {cupy.__version__}, torch {torch.__version__}.")
"""


class Check(NamedTuple):
    name: str
    arguments: Sequence[str]  # for Python
    prints_result: bool = False  # its output goes into the results


def gather(folder: Path, python_version: str) -> int:
    """NumPy comes with CuPy, so the machine has one that suits it."""
    requirements = Path(__file__).with_name("gpu_requirements.txt")
    download = ["pip", "download", "-q", "--only-binary=:all:", "-d", str(folder), "-r", str(requirements)]
    subprocess.run([sys.executable, "-m", *download, "--python-version", python_version], check=True)
    for wheel in folder.glob("numpy-*.whl"):
        wheel.unlink()
    size = sum(wheel.stat().st_size for wheel in folder.glob("*.whl"))
    print(f"{folder} holds {size / 1e6:.1f} MB of wheels, for Python {python_version}.")
    return int(size >= _MOST_WHEEL_BYTES)


def install(wheels: Path, site: Path, environment: Mapping[str, str]) -> None:
    """Without pip and without CMake, whose wheel alone is 31 MB."""
    if not (found := list(wheels.glob("*.whl"))):
        raise SystemExit(f"{wheels} holds no wheels; fill it with `python benchmarks/gpu_check.py gather {wheels}`")
    for wheel in found:
        zipfile.ZipFile(wheel).extractall(site)
    build = [sys.executable, "-c", f"from scikit_build_core.build import build_wheel; build_wheel({str(site)!r})"]
    pure = {**environment, "SKBUILD_WHEEL_CMAKE": "false"}
    subprocess.run(build, cwd=ROOT, env=pure, check=True, stdout=subprocess.DEVNULL)
    zipfile.ZipFile(next(site.glob("memplan-*.whl"))).extractall(site)
    _compile_core(site)


def _compile_core(site: Path) -> None:
    native, nanobind = ROOT / "planner" / "native", site / "nanobind"
    folders = (native, nanobind / "include", nanobind / "ext/robin_map/include", sysconfig.get_path("include"))
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-pthread", "-fPIC"]
    flags = ["-std=c++20", "-O1", "-DNDEBUG", "-ffp-contract=off", "-fno-strict-aliasing", "-fvisibility=hidden"]
    sources = [nanobind / "src" / "nb_combined.cpp", *sorted(native.glob("*/*.cpp"))]
    objects = [str(site / f"{index}.o") for index in range(len(sources))]
    start = [*compiler, *flags, *(f"-I{folder}" for folder in folders), "-c"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        commands = ([*start, str(source), "-o", target] for source, target in zip(sources, objects, strict=True))
        list(pool.map(subprocess.check_call, commands))
    module = site / "memplan" / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    subprocess.run([*compiler, "-shared", *objects, "-o", str(module)], check=True)


def checks(device: str, output: Path) -> list[Check]:
    """The most telling come first. On a CPU, each is a short form of itself."""
    on, is_gpu = ["--device", device], device == "cuda"
    # OR-Tools is not among the wheels. It only makes plans smaller.
    tests = ["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", "-W", "ignore:CP-SAT failed", *on]
    allocator = "test_cuda.py" if is_gpu else "test_cupy.py"
    benchmark = ["benchmarks/torch_backend.py", "measure", str(output / "torch.json"), *on]
    benchmark += ["--without-inductor"] if is_gpu else ["--small"]
    return [
        Check("The machine", ["-c", _DESCRIBE, device], True),
        Check("The arena's tests", [*tests, "tests/arena", *(() if is_gpu else ("-k", "samples_run_clean"))]),
        Check("Real models, and a corrupted plan", ["benchmarks/run_corpus.py", *on], True),
        Check("The training example", ["examples/train_in_arena.py", *on], True),
        Check("StepAllocator", [*tests, f"tests/frameworks/{allocator}", *(() if is_gpu else ("-k", "step"))]),
        Check(
            "The arena beside the default pool",
            ["benchmarks/arena_training.py", *on, *["--small"] * (not is_gpu)],
            True,
        ),
        Check("The PyTorch backend's results", [*tests, "tests/frameworks/test_torch_device.py"]),
        *(
            Check(f"The PyTorch benchmark: {name}", [*benchmark, "--models", name], True)
            for name in (_MODELS if is_gpu else _MODELS[:1])
        ),
    ]


def run_check(check: Check, environment: Mapping[str, str], log: Path, seconds: float) -> tuple[str, str]:
    """Its verdict, and what it printed. pytest calls a run in which it skipped everything a success."""
    with log.open("w") as errors:
        try:
            command = [sys.executable, *check.arguments]
            done = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return f"FAILED: not done after {seconds:g} s", ""
    with log.open("a") as stream:
        stream.write(done.stdout)
    if done.returncode or ("pytest" in check.arguments and " passed" not in done.stdout):
        return f"FAILED: see {log.name}", done.stdout
    return "passed", done.stdout


def run_all(all_checks: Sequence[Check], environment: Mapping[str, str], output: Path, seconds: float) -> int:
    """The results are written after each check, so that a run which is cut short still leaves them."""
    rows, sections = ["| Check | Result | Seconds |", "|---|---|--:|"], {}
    for number, check in enumerate(all_checks):
        started = time.monotonic()
        verdict, printed = run_check(check, environment, output / f"{number}.log", seconds)
        rows.append(f"| {check.name} | {verdict} | {time.monotonic() - started:.0f} |")
        print(rows[-1], flush=True)
        if check.prints_result and printed:  # each model of a benchmark prints the table so far
            sections[check.name.partition(":")[0]] = printed.strip()
        parts = ["\n".join(rows), *(f"## {title}\n\n{text}" for title, text in sections.items())]
        (output / "results.md").write_text("\n\n".join(parts) + "\n")
    print(f"Wrote {output / 'results.md'}.")
    return int(any("FAILED" in row for row in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["gather", "run"])
    parser.add_argument("wheels", type=Path)
    parser.add_argument("--python-version", default=sysconfig.get_python_version(), help="the GPU machine's, to gather")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal")
    parser.add_argument("--output", type=Path, default=Path("gpu-results"))
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each check")
    given = parser.parse_args()
    if given.action == "gather":
        return gather(given.wheels, given.python_version)
    (output := given.output.resolve()).mkdir(parents=True, exist_ok=True)
    (output / "torch.json").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as site:
        path = os.pathsep.join(filter(None, (site, os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, "MEMPLAN_CACHE_DIR": f"{site}/plans", "HF_HUB_OFFLINE": "1"}
        print("Building memplan.", flush=True)
        install(given.wheels, Path(site), environment)
        return run_all(checks(given.device, output), environment, output, given.timeout)


if __name__ == "__main__":
    raise SystemExit(main())
