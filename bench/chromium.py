"""Launches headless Chromium for the benchmarks and the tests."""

import shutil

from playwright.sync_api import Browser, Playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Emulating a GPU costs more than drawing without one.
    "--disable-gpu",
    # Chromium would load these parts of its own window for each visit, at more cost than our page.
    "--disable-features=InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxAimPopup,WebUIOmniboxPopup",
]


def launch(playwright: Playwright) -> Browser:
    if (program := next(filter(None, map(shutil.which, NAMES)), None)) is None:
        raise SystemExit("Chromium is not installed.")
    return playwright.chromium.launch(executable_path=program, args=_FLAGS)
