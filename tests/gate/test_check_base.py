"""Growth that a change accepts by updating a baseline is shown against the base branch, and fails nothing."""

import json
from pathlib import Path

import pytest

import memplan
from gate_models import chain, commit, enter_repository, git, save

MODEL, GROWTH = Path("models/a.json"), "grew by 500 B (+50.00%), from 1,000 to 1,500 B"


def accept(cli, size, model=MODEL):
    save(model, chain([8, 500, size, 8]))
    assert cli("check", "--update").exit_code == 0
    commit()


def head(revision="HEAD"):
    return git("rev-parse", revision).strip()


@pytest.fixture(autouse=True)
def origin(cli, tmp_path, monkeypatch):
    """On the branch `wider`, which accepts +50% for one model. Since it forked, main has accepted more for another."""
    (tmp_path / "origin").mkdir()
    enter_repository(tmp_path / "origin", monkeypatch)
    for name in "ab":
        save(Path(f"models/{name}.json"), chain([8, 500, 500, 8]))
    assert cli("init").exit_code == 0
    commit()
    git("branch", "wider")
    accept(cli, 100, Path("models/b.json"))
    git("switch", "wider")
    accept(cli, 700)
    accept(cli, 1000)
    return tmp_path / "origin"


@pytest.fixture
def clone(origin, tmp_path, monkeypatch):
    def enter(branch, *options):
        git("clone", "--single-branch", "--branch", branch, *options, origin.as_uri(), tmp_path / "clone")
        monkeypatch.chdir(tmp_path / "clone")

    return enter


def accepted(cli, *options):
    """The change in bytes for each model whose baseline differs, and the warnings."""
    result = cli("check", "--json", *options)
    answer = json.loads(result.stdout)
    assert (result.exit_code, {model["status"] for model in answer["models"]}) == (0, {"passed"})
    bases = {model["path"]: model["base"] for model in answer["models"] if model["base"]}
    return {path: base["diff"] and base["diff"]["delta_bytes"] for path, base in bases.items()}, answer["warnings"]


def test_every_summary_shows_it(cli, monkeypatch):
    assert "grew" not in cli("check").output
    assert accepted(cli, "--base", "main") == ({"models/a.json": 500}, [])
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "job.md")
    result = cli("check", "--base", "main", "--markdown", "comment.md", "--junit", "junit.xml")
    assert result.exit_code == 0
    for text in (result.stdout, Path("comment.md").read_text(), Path("job.md").read_text()):
        assert "2 models: 2 passed, but 1 grew, and this change accepts that" in text
        assert (GROWTH in text, "+500 (+50.00%)" in text, "layer2" in text) == (True, True, True)
    assert GROWTH in Path("junit.xml").read_text()
    assert "\n::warning file=models/a.json," in result.stdout
    assert GROWTH in " ".join(memplan.check(base="main").models[0].notes)


def test_only_what_the_baseline_holds_counts_as_accepted(cli):
    save(MODEL, chain([8, 500, 2000, 8]))
    result = cli("check", "--base", "main")
    assert (result.exit_code, GROWTH in result.stdout, "from 1,500 to 2,500 B" in result.stdout) == (1, True, True)
    assert "from 1,000 to 2,500 B" in cli("check", "--base", "main", "--update").stdout


def test_a_saving_and_a_new_model_are_no_growth(cli):
    accept(cli, 100)
    accept(cli, 100, Path("models/c.json"))
    assert accepted(cli, "--base", "main") == ({"models/a.json": -400, "models/c.json": None}, [])
    assert cli("check", "--base", "main").stdout.endswith("3 models: 3 passed. Against the base branch: 1 added.\n")


def test_growth_from_a_change_of_options_says_so(cli):
    Path("memplan.toml").write_text('align = 1024\n[[models]]\npath = "models/*.json"\n')
    assert "Its options changed too: align was" in cli("check", "--update", "--base", "HEAD").stdout


@pytest.mark.parametrize("revision", ["mian", "--all", ""])
def test_a_base_that_cannot_be_read_is_a_warning_in_every_summary(cli, revision):
    changes, (warning,) = accepted(cli, f"--base={revision}")
    assert (changes, f"is not shown, because {revision!r} cannot be read" in warning) == ({}, True)
    result = cli("check", f"--base={revision}", "--markdown", "-", "-q")
    assert ("is not shown" in result.stdout, warning in result.stderr) == (True, True)


def test_a_damaged_baseline_on_the_base_hides_no_other(cli):
    accept(cli, 600, Path("models/b.json"))
    git("switch", "-c", "damaged", "main~1")
    Path("memplan-baselines/models/b.json.json").write_text('{"memplan_baseline": 1')
    commit()
    git("merge", "-s", "ours", "wider", "--no-commit")
    git("checkout", "wider", "--", ".")
    commit()
    changes, (warning,) = accepted(cli, "--base", "HEAD^1")
    assert (changes, "models/b.json was not compared" in warning) == ({"models/a.json": 500}, True)


def test_a_base_needs_baselines(cli, monkeypatch):
    for options in (["--against", "main"], [MODEL, "--capacity", "1M"]):
        assert "--base compares baselines" in cli("check", "--base", "main", *options).stderr
        monkeypatch.setenv("GITHUB_BASE_REF", "main")
        assert cli("check", "--tolerance=999" if "--against" in options else "--json", *options).stderr == ""


@pytest.mark.parametrize("depth", [["--depth=1"], []])
def test_on_githubs_trial_merge(cli, clone, monkeypatch, depth):
    git("switch", "-c", "trial", "main")
    git("merge", "wider", "-m", "Merge")
    for name, value in {"BASE_REF": "main", "REF": "refs/pull/7/merge", "SHA": head()}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    clone("trial", *depth)
    assert accepted(cli) == ({"models/a.json": 500}, [])
    assert (Path(".git/shallow").exists(), git("status", "--porcelain")) == (bool(depth), "")


@pytest.mark.parametrize("depth", [["--depth=1"], []])
def test_on_github_with_the_branch_itself_checked_out(cli, clone, tmp_path, monkeypatch, depth):
    event = save(tmp_path / "event.json", {"pull_request": {"base": {"sha": head("main")}}})
    for name, value in {"BASE_REF": "main", "REF": "refs/pull/7/merge", "SHA": "0" * 40, "EVENT_PATH": event}.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    clone("wider", *depth)
    changes, warnings = accepted(cli)
    assert changes == {"models/a.json": 500} | ({"models/b.json": 400} if depth else {})
    assert ["may come from either side" in warning for warning in warnings] == [True] * len(depth)
    assert Path(".git/shallow").exists() == bool(depth)


def test_on_gitlab_and_when_the_base_cannot_be_fetched(cli, clone, origin, monkeypatch):
    monkeypatch.setenv("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main")
    monkeypatch.setenv("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "")
    monkeypatch.setenv("CI_MERGE_REQUEST_DIFF_BASE_SHA", head("main~1"))
    clone("wider", "--depth=1")
    git("remote", "set-url", "origin", (origin / "gone").as_uri())
    changes, (warning,) = accepted(cli)
    assert (changes, "git cannot fetch it" in warning, "GIT_DEPTH: 0" in warning) == ({}, True, True)
    git("remote", "set-url", "origin", origin.as_uri())
    assert accepted(cli) == ({"models/a.json": 500}, [])


def said(cli, *options):
    """Everything that a passing check prints, and the last line of its summary."""
    result = cli("check", *options)
    assert result.exit_code == 0
    return result.output, result.stdout.splitlines()[-1]


def test_a_rename_hides_no_growth(cli):
    MODEL.unlink()
    save(Path("models/c.json"), chain([8, 500, 1000, 8]))
    updated, last = said(cli, "--update")
    assert last == "2 models: 1 updated, 1 passed. Removed 1 baseline that had no model."
    assert "a.json.json, which recorded 1,500 B" in updated
    text, last = said(cli, "--base", "main")
    assert last == "2 models: 2 passed. Against the base branch: 1 added, 1 no longer checked."
    assert "No longer checked: models/a.json, which needed 1,000 B on 'main'." in text
    assert ("If it replaces models/a.json" in text, GROWTH in text) == (True, True)
    configure(cli, "tolerance = 8")
    assert "Its check is looser too: the tolerance was 0 B, and is now 8 B." in said(cli, "--base", "main")[0]


def test_a_plain_rename_is_no_loss(cli):
    MODEL.rename("models/c.json")
    said(cli, "--update")
    text, last = said(cli, "--base", "HEAD")
    assert (last, "same file as models/a.json" in text, "Warning" in text) == ("2 models: 2 passed.", True, False)


@pytest.mark.parametrize("folder", [".", "models"])
def test_a_model_that_leaves_its_pattern_is_named_in_every_summary(cli, monkeypatch, folder):
    Path("models/old").mkdir()
    MODEL.rename("models/old/a.json")
    assert "1 model: 1 passed. Found 1 baseline with no model." in cli("check").stdout
    said(cli, "--update")
    monkeypatch.chdir(folder)
    assert "No longer" not in said(cli, "--base", "main", Path("models/b.json").relative_to(folder))[0]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "job.md")
    quiet = cli("check", "--base", "main", "-q").stderr
    assert ("Warning: No longer checked: " in quiet, "::warning title=memplan::No longer" in quiet) == (True, True)
    job = Path("job.md").read_text()
    assert ("1 no longer checked" in job, "a.json, which needed 1,000 B" in job) == (True, True)


def configure(cli, top, tables='[[models]]\npath = "models/*.json"\n'):
    Path("memplan.toml").write_text(f"{top}\n{tables}")
    said(cli, "--update")


@pytest.mark.parametrize(
    ("before", "after", "phrase"),
    [
        ('capacity = "2K"', 'capacity = "1M"', "the capacity was 2,048 B, and is now 1,048,576 B"),
        ('capacity = { default = "2K" }', "", "the capacity was 2,048 B, and is now not set"),
        ("", 'tolerance = "60%"', "the tolerance was 0 B, and is now 60%"),
        ('capacity = "1M"\ntolerance = "60%"', 'capacity = "2K"\ntolerance = 8', None),
    ],
)
def test_looser_limits_are_shown(cli, before, after, phrase):
    configure(cli, before)
    commit()
    configure(cli, after)
    text, last = said(cli, "--base", "HEAD", "--tolerance", "90%")
    assert last.endswith("2 checked more loosely.") == ("is looser" in text) == bool(phrase)
    assert not phrase or text.count(phrase) == 1


def test_growth_within_the_tolerance_is_in_the_last_line(cli):
    save(MODEL, chain([8, 500, 1500, 8]))
    assert said(cli, "--tolerance", "60%")[1] == "2 models: 2 passed, but 1 grew within the tolerance."


def test_baselines_are_followed_to_another_folder_and_configuration(cli):
    Path("memplan.toml").unlink()
    Path("pyproject.toml").write_text('[tool.memplan]\nbaselines = "kept"\nmodels = [{ path = "**/?.json" }]\n')
    said(cli, "--update")
    assert accepted(cli, "--base", "main") == ({"models/a.json": 500}, [])


def test_only_this_configurations_models_can_leave_it(cli):
    Path("other.toml").write_text('[[models]]\npath = "models/b.json"\n')
    own = '[[models]]\npath = "./**/?.json"\nexclude = "models/b.json"\n'
    configure(cli, "", f'{own}{own}name = "big one"\n')
    commit()
    configure(cli, "", own)
    _, warnings = accepted(cli, "--base", "HEAD")
    assert warnings == ["No longer checked: models/a.json [big one], which needed 1,500 B on 'HEAD'."]


def test_quiet_keeps_accepted_growth(cli):
    result = cli("check", "--base", "main", "-q")
    assert (result.stdout, "accepts growth against 'main'" in result.stderr, GROWTH in result.stderr) == (
        "",
        True,
        True,
    )


@pytest.mark.parametrize("depth", [["--depth=1"], []])
@pytest.mark.parametrize("revision", ["main", "origin/main"])
def test_the_command_for_a_missing_base_works(cli, clone, depth, revision):
    clone("wider", *depth)
    git("fetch", "origin", "main")
    _, (warning,) = accepted(cli, "--base", revision)
    git(*warning.split("`")[1].split()[1:])
    assert accepted(cli, "--base", "origin/main") == ({"models/a.json": 500}, [])
