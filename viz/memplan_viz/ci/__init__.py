"""The gate's results for CI services: JUnit XML, and GitHub's annotations and job summary."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from memplan.gate.results import ModelResult
from memplan.util.errors import OutputError, log_text
from memplan_viz.text.gate import details, messages_of, worst_first

MOST_SUMMARY_BYTES = 2**20  # GitHub drops a larger one whole
_MOST_ANNOTATIONS = 10  # of one level; GitHub shows no more
_CUT_NOTE = b"\n\nThe rest is in the log.\n"


def junit_xml(results: Sequence[ModelResult]) -> str:
    statuses = [result.status for result in results]
    counts = {"tests": len(results), "failures": statuses.count("failed"), "errors": statuses.count("error")}
    attributes = {"name": "memplan", **{key: str(count) for key, count in counts.items()}, "time": "0"}
    suites = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(suites, "testsuite", attributes)
    for result in results:
        name = log_text(result.label)
        case = ElementTree.SubElement(suite, "testcase", classname="memplan.check", name=name, time="0")
        if lines := [log_text(line) for line in (*messages_of(result), *_detail_lines(result))]:
            tag = {"failed": "failure", "error": "error"}.get(result.status)
            element = ElementTree.SubElement(case, tag or "system-out", {"message": lines[0]} if tag else {})
            element.text = "\n".join(lines)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _detail_lines(result: ModelResult) -> Iterator[str]:
    for listing in details(result):
        yield f"{listing.title}:"
        for change, what, layer, register, *_ in listing.rows:
            yield f"  {change} B {what}" + (f": {register} (layer {layer})" if register else "")


def annotations(results: Sequence[ModelResult], warnings: Sequence[str]) -> Iterator[str]:
    folder = "."  # from the root of the repository to where the paths start
    with suppress(ValueError):  # on Windows, for a folder on another drive
        folder = os.path.relpath(Path.cwd(), os.environ.get("GITHUB_WORKSPACE") or ".")
    folder = "" if folder == "." else f"{Path(folder).as_posix()}/"
    if warnings:
        yield f"::warning title=memplan::{'%0A'.join(map(_escape_data, warnings))}"
    for level in ("error", "warning", "notice"):
        chosen = [result for result in worst_first(results) if _level(result) == level]
        room = _MOST_ANNOTATIONS - (level == "warning" and bool(warnings))
        shown = chosen if len(chosen) <= room else chosen[: room - 1]
        for result in shown:
            file = result.path if result.path.startswith("/") else folder + result.path
            properties = f"file={_escape_property(file)},title={_escape_property(f'memplan: {result.label}')}"
            yield f"::{level} {properties}::{'%0A'.join(map(_escape_data, messages_of(result)))}"
        if len(shown) < len(chosen):
            yield f"::{level} title=memplan::{len(chosen) - len(shown):,} more models are in the job summary."


def _level(result: ModelResult) -> str | None:
    if result.status in ("error", "failed"):
        return "error"
    if result.cannot_run or result.unfit_file or result.accepts_growth:
        return "warning"
    return "notice" if result.status == "improved" else None


def _escape_data(text: str) -> str:
    return log_text(text).replace("%", "%25")


def _escape_property(text: str) -> str:
    return _escape_data(text).replace(":", "%3A").replace(",", "%2C")


def append_job_summary(markdown: str) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("ab") as stream:
                stream.write(_job_summary(markdown, MOST_SUMMARY_BYTES - stream.tell()))
        except OSError as error:
            raise OutputError(f"{summary}: the job summary cannot be written: {error.strerror}") from None


def _job_summary(markdown: str, room: int) -> bytes:
    """Cut at the end of a line, so that no name loses the marks that keep it text."""
    data = f"{markdown}\n".encode()
    if len(data) <= room:
        return data
    return data[: room - len(_CUT_NOTE)].rpartition(b"\n")[0] + _CUT_NOTE if room > len(_CUT_NOTE) else b""
