"""The GitHub Action and the pre-commit hook, by their own tools. .ci/slow/action installs those."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gate_models import chain, commit, enter_repository, git, save
from places import MEMPLAN, ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]
DOCS = (ROOT / "docs/guides/ci.md").read_text()


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    return enter_repository(tmp_path / "project", monkeypatch)


def actionlint(workflow):
    assert shutil.which("shellcheck"), "without it, actionlint passes over the scripts"
    Path(".github/workflows").mkdir(parents=True, exist_ok=True)
    Path(".github/workflows/memory.yml").write_text(workflow)
    return subprocess.run(["actionlint"], capture_output=True, text=True)


def test_the_steps_pass_actionlint():
    """It reads only workflows, so the action's steps and inputs are set in one."""
    inputs = {name: {**entry, "type": "string"} for name, entry in ACTION["inputs"].items()}
    job = {"runs-on": "ubuntu-latest", "steps": STEPS}
    workflow = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"check": job}})
    result = actionlint(workflow)
    assert result.returncode == 0, result.stdout
    assert actionlint(workflow.replace("inputs.against", "inputs.agianst")).returncode == 1


def test_the_workflow_in_the_docs_passes_actionlint_with_the_real_action():
    shutil.copy(ROOT / "action.yml", "action.yml")
    (workflow,) = [block for block in re.findall(r"```yaml\n(.*?)```", DOCS, re.DOTALL) if "runs-on" in block]
    workflow = workflow.replace("OWNER/memplan@REF", "./")
    result = actionlint(workflow)
    assert result.returncode == 0, result.stdout
    assert actionlint(workflow.replace("tolerance:", "tolernace:")).returncode == 1


@pytest.mark.parametrize("path", sorted(ROOT.glob(".github/workflows/*.yml")), ids=lambda path: path.stem)
def test_our_own_workflows_pass_actionlint(path):
    result = actionlint(path.read_text())
    assert result.returncode == 0, result.stdout


def test_no_expression_stands_in_a_script():
    scripts = [step["run"] for step in STEPS if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)


def run_check_step(temp, **inputs):
    """As the runner does, with this environment's memplan in place of the installed one."""
    (step,) = [step for step in STEPS if step.get("id") == "check"]
    (temp / "memplan" / "bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(sys.executable).with_name("memplan"), temp / "memplan" / "bin")
    values = {name: entry["default"] for name, entry in ACTION["inputs"].items()} | inputs
    env = {name: values[re.fullmatch(r"\$\{\{ inputs\.(.*) }}", text)[1]] for name, text in step["env"].items()}
    env |= {"RUNNER_TEMP": str(temp), "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(temp / "summary.md")}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def start_project():
    save(Path("model.json"), chain([8, 16, 8]))
    subprocess.run([*MEMPLAN, "init"], check=True)
    commit()


def test_the_check_step_passes_fails_and_reports(tmp_path):
    start_project()
    assert run_check_step(tmp_path).returncode == 0
    save(Path("model.json"), chain([8, 32, 8]))
    assert run_check_step(tmp_path, tolerance="100%").returncode == 0
    result = run_check_step(tmp_path, against="main", model="model.json")
    assert (result.returncode, "::error file=model.json" in result.stdout) == (1, True)
    assert "layer1" in (tmp_path / "summary.md").read_text()
    assert (tmp_path / "memplan-reports" / "model.json.html").is_file()


def test_the_check_step_shows_accepted_growth_on_a_pull_request_and_by_its_input(tmp_path, monkeypatch):
    start_project()
    git("switch", "-c", "wider")
    save(Path("model.json"), chain([8, 32, 8]))
    subprocess.run([*MEMPLAN, "check", "--update"], check=True)
    commit()
    assert "::warning file=model.json" in run_check_step(tmp_path, base="main").stdout
    git("switch", "-c", "trial", "main")
    git("merge", "--no-ff", "wider", "-m", "Merge")
    git("clone", "--depth=1", Path.cwd().as_uri(), tmp_path / "checkout")  # as actions/checkout leaves it
    monkeypatch.chdir(tmp_path / "checkout")
    for name, value in {"BASE_REF": "main", "REF": "refs/pull/1/merge", "SHA": git("rev-parse", "HEAD")}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value.strip())
    (tmp_path / "summary.md").unlink()
    assert run_check_step(tmp_path).returncode == 0
    assert "grew by 16 B" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize("name", ["config", "model", "baseline", "against", "tolerance", "capacity"])
def test_an_input_is_neither_code_nor_an_option(tmp_path, name):
    start_project()
    for value in ('"; touch ran; "$(touch ran)', "--help"):
        assert run_check_step(tmp_path, **{name: value}).returncode == 2
    assert not Path("ran").exists()


def test_the_hook_is_valid_and_stops_a_commit_that_grows(tmp_path):
    manifest = ROOT / ".pre-commit-hooks.yaml"
    subprocess.run(["pre-commit", "validate-manifest", manifest], check=True)
    # As a local hook it takes the memplan on the path, and so saves a second native build.
    (hook,) = yaml.safe_load(manifest.read_text())
    hook |= {"language": "system", "additional_dependencies": []}
    Path(".pre-commit-config.yaml").write_text(yaml.safe_dump({"repos": [{"repo": "local", "hooks": [hook]}]}))
    start_project()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "cache")}
    for size, status in ((16, 0), (17, 1)):
        save(Path("model.json"), chain([8, size, 8]))
        assert subprocess.run(["pre-commit", "run", "--all-files"], env=env).returncode == status
