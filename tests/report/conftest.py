import shutil

import pytest
from playwright.sync_api import sync_playwright

from elbowroom._explain import report


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "The report's tests need Chromium: apt install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def faults():
    """Every page's console errors, exceptions and requests for anything but itself."""
    return []


@pytest.fixture(scope="module")
def open_report(browser, faults, tmp_path_factory):
    def open_report(explanation, **options):
        file = tmp_path_factory.mktemp("page") / "report.html"
        file.write_text(report.render(explanation), "utf-8")
        page = browser.new_page(offline=True, **options)
        page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda asked: asked.url != file.as_uri() and faults.append(asked))
        page.goto(file.as_uri())
        page.wait_for_selector("[data-charts=drawn]")
        return page

    return open_report
