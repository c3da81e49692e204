"""Finds the glossary's terms that a page uses before it has defined them, in italics, or linked to their entries.

    python tests/support/glossary_terms.py [PAGE...]

Only prose counts: not code, headings, or the text of a link to another page, which explains its own words.
"""

import itertools
import os
import re
import sys
from pathlib import Path

from manual import PAGES, page_name, parse
from places import ROOT

GLOSSARY = ROOT / "docs/glossary.md"
GENERATED = [ROOT / "docs/reference/commands.md", *ROOT.glob("docs/figures/*.md")]
WRITTEN_PAGES = [page for page in PAGES if page not in (GLOSSARY, *GENERATED)]

TERMS = [name.lower() for name in re.findall(r"^### (.*)", GLOSSARY.read_text(encoding="utf-8"), re.MULTILINE)]
SPELLINGS = {
    "capacity": r"capacit(?:y|ies)",
    "head and tail": r"heads?|tails?",
    "in place": r"in[ -]place(?! of)",
    "pass": r"(?<!forward )(?<!backward )pass(?:es)?",
    "weights": r"weights?",
}
# These are everyday verbs too, as in "memplan plans it". So they count only after a word that makes them nouns.
ALSO_VERBS = {"pass", "plan", "register", "state", "view"}
BEFORE_A_NOUN = re.compile(
    r"(\b(an?|the|each|every|any|no|one|two|all|this|these|those|its|their|our|your|whose|own|new|same|other|another"
    r"|several|many|of|in|for|with|without|from|between)|'s) $",
    re.IGNORECASE,
)
# The longest first, so that "ctrl register" is no use of "register".
BY_LENGTH = sorted(TERMS, key=len, reverse=True)
ANY_TERM = re.compile(
    r"(?<![\w./-])(?:" + "|".join(f"({SPELLINGS.get(term, term + '(?:e?s)?')})" for term in BY_LENGTH) + r")\b",
    re.IGNORECASE,
)


def stretches_of_prose(text):
    """Each stretch of text with its line, whether it is in italics, and the address that it links to."""
    for before, token in itertools.pairwise(parse(text)):
        if token.type != "inline" or before.type == "heading_open":
            continue
        line, in_italics, address, words = token.map[0] + 1, False, None, ""
        for child in [*token.children, None]:
            if child and child.type in ("text", "softbreak"):
                words += child.content or " "
                continue
            yield line, words, in_italics, address
            words = ""
            if child and child.type in ("em_open", "em_close"):
                in_italics = child.type == "em_open"
            elif child and child.type in ("link_open", "link_close"):
                address = child.attrs.get("href")


def undefined_terms(text):
    """For each such term, the line of the paragraph that first uses it, and the words around that use."""
    defined, undefined = set(), {}
    for line, words, in_italics, address in stretches_of_prose(text):
        if address and "glossary.md#" in address:
            defined.add(address.partition("#")[2].replace("-", " "))
        for use in ANY_TERM.finditer(words):
            term = BY_LENGTH[use.lastindex - 1]
            is_verb = term in ALSO_VERBS and not BEFORE_A_NOUN.search(words[: use.start()])
            if in_italics:
                defined.add(term.replace("-", " "))
            elif not address and not is_verb and term.replace("-", " ") not in defined:
                undefined.setdefault(term, (line, words[max(0, use.start() - 30) : use.end() + 20].strip()))
    return undefined


def complaints(page):
    entries = os.path.relpath(GLOSSARY, page.parent)
    return [
        f'{page_name(page)}:{line}: "{words}" needs {entries}#{term.replace(" ", "-")}'
        for term, (line, words) in undefined_terms(page.read_text(encoding="utf-8")).items()
    ]


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]] or WRITTEN_PAGES
    sys.exit("\n".join(line for page in pages for line in complaints(page)) or 0)
