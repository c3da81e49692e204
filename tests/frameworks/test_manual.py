"""The manual's examples that need a framework. Each script in .ci/slow names the one that it has installed."""

import pytest

from manual import NEEDS, PAGES, check_page, examples_of


@pytest.mark.parametrize("package", NEEDS)
def test_examples(package, tmp_path_factory):
    pages = [page for page in PAGES if any(each.is_run and each.need == package for each in examples_of(page))]
    assert pages, f"no example needs {package} any more"
    for page in pages:
        check_page(page, tmp_path_factory.mktemp(page.stem), [package])
