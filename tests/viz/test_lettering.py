import random

import pytest

from memplan_viz.drawing.lettering import short_names, text_width, wrap


def test_the_words_that_names_share_are_the_first_to_go():
    names = [
        f"MobilenetV1/MobilenetV1/Conv2d_{n}_{kind}/Relu6" for n in range(1, 14) for kind in ("depthwise", "pointwise")
    ]
    texts = short_names(dict.fromkeys(names, 130))
    assert [text.strip("…/") for text in texts.values()] == [name.split("/")[2] for name in names]


@pytest.mark.parametrize("width", [20, 60, 90, 200])
def test_shortened_names_fit_and_stay_distinct(width):
    rng = random.Random(width)
    for _ in range(20):
        names = {
            "".join(rng.choices(["layer", "W" * 30, "/", ".", "1", "2", "卷"], k=rng.randint(1, 12))) for _ in range(40)
        }
        texts = short_names(dict.fromkeys(sorted(names), width))
        shown = [text for text in texts.values() if text]
        assert len(set(shown)) == len(shown)
        assert all(text_width(text) <= width for text in shown)
        assert all(texts[name] == name for name in names if text_width(name) <= width)
        assert width < 200 or len(shown) == len(names)


def test_wrapping_keeps_every_word_that_fits_a_line():
    lines = list(wrap("one two three " * 20 + "x" * 500, 200))
    assert max(map(text_width, lines)) <= 200
    assert " ".join(lines).startswith("one two three " * 20 + "xxx")
