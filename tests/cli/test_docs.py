"""The manual's examples run and print what it says, its links lead to every page, and it defines its terms."""

import json
import re
import tomllib

import pytest

import memplan
from glossary_terms import WRITTEN_PAGES, complaints, undefined_terms
from manual import NEEDS, NOT_RUN, PAGES, check_page, examples_of, page_name, parse
from memplan.gate.config import read_config
from places import ROOT, SAMPLES
from refresh_examples import refresh

EXAMPLES = [example for page in PAGES for example in examples_of(page)]
# Blocks in these languages are not run here, and why.
OTHER_LANGUAGES = {
    "yaml": "tests/frameworks/test_action.py checks them.",
    "cpp": "They need TFLite Micro's sources to compile, so they are only compared with what memplan prints.",
    "text": "They are diagrams. What a command prints belongs in a console block.",
}


def pages_with(*languages):
    pages = [page for page in PAGES if any(example.language in languages for example in examples_of(page))]
    return pytest.mark.parametrize("page", pages, ids=page_name)


@pages_with("sh", "console", "python")
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    check_page(page, tmp_path)


@pages_with("json")
def test_json_parses_and_whole_graphs_plan(page):
    for text in (example.text for example in examples_of(page) if example.language == "json"):
        if "tasks" in (document := json.loads(text)) and "registers" in document:
            dims = {"batch": 1} if '"shape": ["batch"' in text else None
            assert memplan.plan(memplan.load(document, dims=dims)).summary.arena_bytes


@pages_with("toml")
def test_configurations_are_accepted(page, tmp_path):
    for text in (example.text for example in examples_of(page) if example.language == "toml"):
        path = tmp_path / ("pyproject.toml" if "tool" in tomllib.loads(text) else "memplan.toml")
        path.write_text(text, encoding="utf-8")
        assert read_config(path)


@pages_with("cpp")
def test_firmware_has_the_lines_that_memplan_prints(page, cli):
    """They are for the sample on a Cortex-M4, with or without overlap."""
    plan = ("plan", SAMPLES / "tflite/small_cnn.tflite", "--target", "cortex-m4")
    printed = [set(cli(*plan, *options).stdout.splitlines()) for options in ((), ("--overlap",))]
    for text in (example.text for example in examples_of(page) if example.language == "cpp"):
        lines = set(re.findall(r"^(?:constexpr|resolver|tflite::MicroMutable).*", text, re.MULTILINE))
        assert lines and any(lines <= each for each in printed)


def test_no_block_escapes_by_its_language():
    tested = {"sh", "console", "python", "json", "toml"}
    assert {example.language for example in EXAMPLES if not example.file_name} <= {*tested, *OTHER_LANGUAGES}
    assert not [page for page in PAGES if any(token.type == "code_block" for token in parse(page.read_text("utf-8")))]


def test_a_slow_script_runs_the_examples_of_each_framework():
    scripts = "".join(script.read_text() for script in (ROOT / ".ci/slow").iterdir())
    assert set(re.findall(r"test_manual\.py::test_examples\[(\w+)\]", scripts)) == set(NEEDS)


def test_what_is_not_run_names_real_files_and_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    text = "\n".join(example.text for example in EXAMPLES if not example.is_run)
    assert set(re.findall(r'"\.\[([\w-]+)\]"', text)) <= set(extras)
    assert [name for name in re.findall(r"\S+\.py\b", text) if not (ROOT / name).exists()] == []
    assert [pattern for pattern in NOT_RUN if not re.search(pattern, text, re.MULTILINE)] == []


def test_ci_runs_the_readmes_command_for_the_tests():
    (command,) = re.findall(r"^python3 .*pytest.*", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


def test_a_stale_example_fails_until_it_is_refreshed(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("manual.ROOT", tmp_path)
    page = tmp_path / "page.md"
    text = "```json a.json\n[1]\n```\n\n```console\n$ cat a.json\n{}\n$ false  # exit status 1\n```\n"
    page.write_text(text.format("old\nlines\n"))
    with pytest.raises(AssertionError, match=r"page\.md:6: cat a\.json is stale"):
        check_page(page, tmp_path_factory.mktemp("stale"))
    assert refresh(page, tmp_path_factory.mktemp("refresh")) == []
    assert page.read_text() == text.format("[1]\n")
    page.write_text("```sh\nfalse\n```\n")
    with pytest.raises(AssertionError, match="false exits with 1"):
        check_page(page, tmp_path_factory.mktemp("failing"))


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no heading #{anchor}"


def test_every_page_is_reachable_from_the_readme():
    reached = [PAGES[0]]
    for page in reached:
        reached += {target for target, _ in links(page) if target in PAGES and target not in reached}
    assert set(reached) == set(PAGES)


@pytest.mark.parametrize("page", WRITTEN_PAGES, ids=page_name)
def test_terms_are_defined_or_linked_at_first_use(page):
    found = complaints(page)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Arenas hold ctrl registers.", {"arena", "ctrl register"}),
        ("The arena is small. An *arena* is a stretch of memory.", {"arena"}),
        ("An *arena* is a stretch of memory. The arena is small.", set()),
        ("The [arena](../glossary.md#arena) has a [head](../glossary.md#floor). The head is full.", {"head and tail"}),
        ("memplan plans it, and the tests pass in place of the backward pass.", set()),
        ("It writes the\nplan after each pass, in place.", {"plan", "pass", "in place"}),
        ("# Arena\n\nUse `--capacity`.\n\n```sh\nmemplan targets\n```", set()),
        ("| Key |\n|---|\n| The floor |", {"floor"}),
    ],
)
def test_which_uses_of_a_term_count(text, terms):
    assert set(undefined_terms(text)) == terms
