"""Runs the manual's `console` examples, and writes what they really print back into their pages.

    python tests/support/refresh_examples.py [PAGE...]

Read the diff afterwards, since the prose around an example may quote its figures. An exit status is never rewritten.
"""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from manual import NEEDS, PAGES, examples_of, page_name, run_page


def is_at_hand(package):
    return "ONEFLOW_PYTHON" in os.environ if package == "oneflow" else importlib.util.find_spec(package) is not None


def refresh(page, folder, packages=()):
    """Rewrites the page, and returns the commands whose exit status is not the one that it states."""
    results = run_page(page, folder, packages)
    lines = page.read_text(encoding="utf-8").splitlines()
    for example, status, output in reversed(results):
        if example.language == "console" and status == example.status:
            lines[example.line + 1 : example.line + 1 + len(example.shown)] = output
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return [(example, status, output) for example, status, output in results if status != example.status]


def main(pages):
    packages, failures = list(filter(is_at_hand, NEEDS)), 0
    for page in pages:
        printed = [example for example in examples_of(page) if example.language == "console"]
        if not printed:
            continue
        for example in (example for example in printed if example.need not in (None, *packages)):
            print(f"{page_name(page)}: not refreshed without {example.need}: {example.text}")
        with tempfile.TemporaryDirectory() as folder:
            for example, status, output in refresh(page, Path(folder), packages):
                print(f"{page_name(page)}: {example.text}", *output, sep="\n    ")
                print(f"It exits with {status}. If it is meant to, end the command with `# exit status {status}`.")
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main([Path(name).resolve() for name in sys.argv[1:]] or PAGES))
