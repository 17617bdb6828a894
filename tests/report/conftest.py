import os
import shutil
from dataclasses import dataclass

import duckdb
import pytest
from playwright.sync_api import Page, sync_playwright

from churn_pipeline import layout

DESKTOP, PHONE = {"width": 1200, "height": 900}, {"width": 360, "height": 740}
CHARTS_FIT = """() => [...document.querySelectorAll('.chart')].every(
    chart => Math.abs(chart.querySelector('.main-svg').clientWidth - chart.clientWidth) < 2)"""


@dataclass
class Browser:
    page: Page
    problems: list
    requests: list

    def open(self, report, on_desktop=False, draws=False):
        """Every report must fit the screen, offline and without complaint. Charts are slow, so only some draw them."""
        if not draws:
            start, _, rest = report.read_text("utf-8").partition("<script>")
            report = report.with_name("undrawn.html")
            report.write_text(start + "<script>Plotly = {newPlot() {}}" + rest[rest.index("</script>") :], "utf-8")
        self.problems.clear()
        self.requests.clear()
        self.page.set_viewport_size(DESKTOP if on_desktop else PHONE)
        self.page.goto(report.as_uri())
        self.page.locator("body.drawn").wait_for()
        drawn = ".trace .point, .trace .js-line" if draws else ".chart"
        readings = self.page.locator(f".panel:has({drawn}) .reading").all_inner_texts()
        assert len(readings) == self.page.locator(".chart").count()
        assert all(reading.endswith(".") and ". " not in reading for reading in readings)
        assert self.problems == []
        assert self.requests == [report.as_uri()]
        assert self.overflow() == 0
        return self.page

    def narrow_to_a_phone(self):
        self.page.set_viewport_size(PHONE)
        self.page.wait_for_function(CHARTS_FIT)

    def overflow(self):
        return self.page.evaluate("document.documentElement.scrollWidth") - self.page.viewport_size["width"]


# Not for the session: Playwright's event loop would still be running under the tests of the flows.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page(offline=True)
        page.set_default_timeout(120_000)
        browser = Browser(page, [], [])
        page.on("console", lambda message: browser.problems.append(message.text))
        page.on("pageerror", lambda error: browser.problems.append(error.message))
        page.on("request", lambda request: browser.requests.append(request.url))
        yield browser


@pytest.fixture
def edited(live_project, tmp_path):
    """Makes a folder that holds only the live warehouse, changed by some SQL."""

    def edit(sql):
        (tmp_path / layout.OUTPUT).mkdir(exist_ok=True)
        with duckdb.connect(shutil.copyfile(live_project / layout.WAREHOUSE, tmp_path / layout.WAREHOUSE)) as db:
            db.execute(sql)
        return tmp_path

    return edit
