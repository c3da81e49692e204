"""How wide a text is, and how it is shortened or wrapped to fit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from memplan.util.errors import printable
from memplan_viz.drawing.shapes import FONT_SIZE

# Of Helvetica, in thousandths of the font's size. Arial and Liberation Sans have the same.
_ADVANCES = {
    char: advance
    for advance, chars in {
        222: "'ijl",
        278: " !,./:;I[\\]ft|·",
        355: '"()-`r{}',
        500: "*J^cksvxyz",
        556: "#$0123456789?L_abdeghnopqu",
        611: "+<=>FTZ~",
        667: "&ABEKPSVXY",
        722: "CDHNRUw",
        778: "GOQ",
        889: "%Mm",
    }.items()
    for char in chars
}
_WIDEST_ADVANCE, _SLACK, _BOLD = 1015, 1.04, 1.1
_LONGEST = 300  # letters of a name that are looked at, half from each end
_SHORTEST = 6  # letters; fewer say nothing
_WORD = re.compile(r"[^/;.:\- ]*[/;.:\- ]+|[^/;.:\- ]+")


def text_width(text: str, size: int = FONT_SIZE, *, bold: bool = False) -> float:
    return size * sum(_ADVANCES.get(char, _WIDEST_ADVANCE) for char in text) / 1000 * _SLACK * (_BOLD if bold else 1)


def fit_text(text: str, width: float, size: int = FONT_SIZE, *, bold: bool = False) -> str:
    """Shortened in the middle, or nothing if too little would be left."""
    text = _tamed(text)
    if text_width(text, size, bold=bold) <= width:
        return text
    for kept in range(min(len(text) - 1, int(width / size / 0.3)), _SHORTEST - 1, -1):
        if text_width(shown := f"{text[: kept // 2]}…{text[kept // 2 - kept :]}", size, bold=bold) <= width:
            return shown
    return ""


def wrap(text: str, width: float, size: int = FONT_SIZE, *, bold: bool = False) -> Iterator[str]:
    line = ""
    for word in printable(text).split():
        if line and text_width(f"{line} {word}", size, bold=bold) > width:
            yield line
            line = ""
        line = f"{line} {fit_text(word, width, size, bold=bold)}".lstrip()
    yield line


def short_names(widths: Mapping[str, float], among: Iterable[str] = ()) -> dict[str, str]:
    """For each name a text within its width, which no other name gets. It is empty where there is no room for one.

    The words that many of the names share, and many of those `among` which they stand, are the first to go.
    """
    words = {name: _WORD.findall(_tamed(name)) for name in dict.fromkeys((*widths, *among))}
    counts = Counter(word for own in words.values() for word in set(map(_stem, own)))
    texts = {name: _without_common_words(words[name], counts, width) for name, width in widths.items()}
    for alike in _alike(texts):
        start = next((at for at, letters in enumerate(zip(*alike, strict=False)) if len(set(letters)) > 1), 0)
        texts |= {name: _from(name, start, widths[name]) or texts[name] for name in alike if texts[name] != name}
    taken = set(texts.values())
    for alike in _alike(texts):
        numbers = iter(range(1, 2 * len(texts) + 1))
        for name in (name for name in alike if texts[name] != name):
            stem = fit_text(texts[name], widths[name] - text_width(f" ({2 * len(texts)})"))
            texts[name] = stem and next(text for number in numbers if (text := f"{stem} ({number})") not in taken)
            taken.add(texts[name])
    return texts


def _tamed(text: str) -> str:
    half = _LONGEST // 2
    return printable(text if len(text) <= _LONGEST else f"{text[:half]}…{text[-half:]}")


def _stem(word: str) -> str:
    return word.rstrip("/;.:- ")


def _without_common_words(words: list[str], counts: Mapping[str, int], width: float) -> str:
    """A word that repeats an earlier one goes first. A number stays as long as the word before it, which it counts."""
    stems = list(map(_stem, words))
    worth = [counts[stem] for stem in stems]
    for index in range(1, len(words)):
        if stems[index].isdigit() and index < len(words) - 1:
            worth[index - 1] = worth[index] = min(worth[index - 1], worth[index])
    order = sorted(range(len(words)), key=lambda i: (stems[i].isdigit() or stems[i] not in stems[:i], -worth[i], i))
    kept, text = list(words), "".join(words)
    for index in order[:-1]:
        if text_width(text) <= width:
            break
        kept[index] = "…"
        if text_width(shorter := re.sub("…+", "…", "".join(kept))) < width / 2:
            return fit_text(text, width)  # a part of a long word is better than none of it
        text = shorter
    if text_width(text) > width and words:
        text = stems[order[-1]] + "…" * (order[-1] < len(words) - 1)
    return fit_text(text if len(text.replace("…", "")) >= _SHORTEST - 2 else "".join(words), width)


def _alike(texts: Mapping[str, str]) -> list[list[str]]:
    names = defaultdict(list)
    for name, text in texts.items():
        names[text].append(name)
    return [alike for text, alike in names.items() if text and len(alike) > 1]


def _from(name: str, start: int, width: float) -> str:
    """From a little before the letter at which it differs from those like it."""
    begin = max(start - 2, 0)
    return fit_text("…" * bool(begin) + name[begin:], width)
