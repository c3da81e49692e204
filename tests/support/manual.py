"""The pages of the manual, and the examples in them. A page's examples run in their order, in one scratch folder.

- In an `sh` block each command must succeed. In a `console` block it follows a `$`, and must print the lines below it.
- A command that is meant to fail ends in a comment such as `# exit status 1`.
- A block that opens with a file's name after its language, as in "```json graph.json", is saved under that name.
- A `python` block runs, and must assert something.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from click.testing import CliRunner
from markdown_it import MarkdownIt

import memplan
from memplan_cli.main import main
from onnx_models import model
from places import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STATUS_COMMENT = re.compile(r"\s+# exit status (\d+)$")

# An example that matches the pattern needs the package, so a script in .ci/slow runs it, and the quick tests do not.
NEEDS = {
    "executorch": r"(from|import) executorch",
    "torch": r"import torch",
    "onnxruntime": r"import onnxruntime|python peak\.py",
    "tflite_micro": r"memplan verify .*--against",
    "oneflow": r"oneflow-env/bin/python",
}
# What no test runs, and why.
NOT_RUN = {
    r"^(python3 -m venv|micromamba create|(\S+/)?pip install) ": "It installs. The scripts in .ci do the same.",
    r"^(\S+=\S+ )?(\.venv/bin/)?pytest ": "It would run these tests again.",
    r"^python benchmarks/": "It takes minutes, and needs an idle machine, the corpus or a GPU.",
    r"StepAllocator\(": "It needs a GPU, and the reader's own training code.",
}


@dataclass(frozen=True)
class Example:
    language: str
    text: str  # one command, or the whole of any other block
    line: int  # where the text starts in its page, counted from 0
    shown: tuple[str, ...] = ()  # the lines below a console command
    file_name: str = ""

    @property
    def is_command(self):
        return self.language in ("sh", "console")

    @property
    def status(self):
        return int(found[1]) if (found := STATUS_COMMENT.search(self.text)) else 0

    @property
    def need(self):
        return next((package for package, pattern in NEEDS.items() if re.search(pattern, self.text)), None)

    @property
    def is_run(self):
        return not any(re.search(pattern, self.text) for pattern in NOT_RUN)


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def parse(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def examples_in(text):
    for block in (token for token in parse(text) if token.type == "fence"):
        language, _, file_name = block.info.partition(" ")
        first = block.map[0] + 1
        if language == "sh":
            yield from shell_examples(block.content.splitlines(), first)
        elif language == "console":
            yield from console_examples(block.content.splitlines(), first)
        else:
            yield Example(language, block.content, first, file_name=file_name)


def examples_of(page):
    return list(examples_in(page.read_text(encoding="utf-8")))


def shell_examples(lines, first):
    for number, line in enumerate(lines, first):
        if line and not line.startswith("#"):
            yield from (Example("sh", command, number) for command in line.split(" && "))


def console_examples(lines, first):
    starts = [at for at, line in enumerate(lines) if line.startswith("$ ")]
    assert starts[:1] == [0], f"the console block at line {first} does not open with a command"
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=True):
        shown = "\n".join(lines[start + 1 : stop]).rstrip().splitlines()
        yield Example("console", lines[start].removeprefix("$ "), first + start, tuple(shown))


@contextlib.contextmanager
def scratch_checkout(page, folder):
    """Works in `folder`, with what the page uses of the checkout, and stand-ins for the reader's own files."""
    text = "\n".join(example.text for example in examples_of(page))
    for name in ("sample_plans", "examples", "tests/support"):
        if f"{name}/" in text:
            shutil.copytree(ROOT / name, folder / name)
    if "oneflow-env/" in text and "ONEFLOW_PYTHON" in os.environ:
        (folder / "oneflow-env").symlink_to(Path(os.environ["ONEFLOW_PYTHON"]).parents[1])
    if re.search(r"^git ", text, re.MULTILINE):
        subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    shutil.copy(SAMPLES / "training_step.json", folder)
    shutil.copy(SAMPLES / "tflite/small_cnn.tflite", folder / "model.tflite")
    fixed = model("g (float[8] x) => (float[8] y) { a = Relu(x)  b = Exp(x)  y = Add(a, b) }")
    (folder / "model.onnx").write_bytes(fixed.SerializeToString())
    for name in ("plan.json", "huge.json"):
        memplan.plan(memplan.load(SAMPLES / "pipeline.json")).save(folder / name)
    with contextlib.chdir(folder), mock.patch.dict(os.environ, readers_environment(folder), clear=True):
        yield


def readers_environment(folder):
    """This Python comes first on the path, git knows its user, and nothing says that this is a CI job."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    user = {f"GIT_{role}_{field}": "reader" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return kept | user | {"PATH": path, "MEMPLAN_CACHE_DIR": str(folder / ".cache")}


def run_command(command):
    """The exit status, and the lines that a terminal would show. A plain call of memplan stays in this process."""
    command = command.removeprefix(".venv/bin/")
    program, *arguments = shlex.split(command, comments=True)
    if program == "cd":
        os.chdir(*arguments)  # until the page ends
        return 0, ()
    if program == "memplan" and arguments[0] != "oneflow" and not re.search(r" [|<>] |[$*]", command):
        result = CliRunner().invoke(main, arguments, prog_name="memplan", catch_exceptions=False)
        status, output = result.exit_code, result.output
    else:
        shell = ["bash", "-o", "pipefail", "-c", command]
        result = subprocess.run(shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=150)
        status, output = result.returncode, result.stdout
    return status, tuple(line.rstrip() for line in output.rstrip().splitlines())


def run_python(code):
    assert "assert" in code, f"this example checks nothing:\n{code}"
    with contextlib.redirect_stdout(io.StringIO()):
        exec(code, names := {})
    for test in (value for name, value in names.items() if name.startswith("test_")):
        assert run_command("memplan plan model.onnx -o model.baseline.json")[0] == 0
        test()


def run_page(page, folder, packages=()):
    """Runs the examples that need nothing but `packages`, and returns each command with its status and its output."""
    results = []
    with scratch_checkout(page, folder):
        for example in examples_of(page):
            if not example.is_run or example.need not in (None, *packages):
                continue
            if example.file_name:
                Path(example.file_name).write_text(example.text, encoding="utf-8")
            elif example.language == "python":
                run_python(example.text)
            elif example.is_command:
                results.append((example, *run_command(example.text)))
    return results


def check_page(page, folder, packages=()):
    for example, status, output in run_page(page, folder, packages):
        place = f"{page_name(page)}:{example.line + 1}: {example.text}"
        assert status == example.status, "\n".join([f"{place} exits with {status}", *output])
        if example.language == "console":
            assert output == example.shown, "\n".join(
                [f"{place} is stale; see refresh_examples.py. It prints:", *output]
            )
