"""Real browsers, driven by Playwright: Chromium, and a stock Firefox through WebDriver BiDi."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from report_page import LAPTOP, chromium

BROWSERS = ("chromium", "firefox")


def script(name):
    """A function for `page.evaluate`, from a file beside this one."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@contextmanager
def firefox():
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if executable is None:
        raise RuntimeError("firefox is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.firefox.launch(channel="moz-firefox", executable_path=executable)


@contextmanager
def tab_in(name):
    """One for many tests, since a new one takes Firefox seconds."""
    with {"chromium": chromium, "firefox": firefox}[name]() as browser:
        yield browser.new_page(viewport=LAPTOP)
