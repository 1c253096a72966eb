"""The full report in headless Chromium, at a phone's width and at a desktop's."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from cinn_diff.core.results import TensorError
from cinn_diff.report.page import render_page
from tests.github.tools import unavailable
from tests.report.samples import CONTEXT, everything, failing, passing, run

OFFLINE = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
SHOWN_NAMES = "return [...document.querySelectorAll('#models tbody tr:not([hidden]) a')].map(a => a.text)"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        unavailable("Chromium is not installed: apt-get install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for argument in (*OFFLINE, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


def show(browser, folder, results, width=1200):
    (folder / "report.html").write_text(render_page(results, CONTEXT), encoding="utf-8")
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get((folder / "report.html").as_uri())


@pytest.mark.parametrize("width", [360, 1200])
def test_it_loads_nothing_fits_the_screen_and_shows_its_plots(browser, tmp_path, width):
    show(browser, tmp_path, everything(), width)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    plots = browser.find_elements(By.CSS_SELECTOR, "#row-1 svg")
    assert [plot.size["width"] > 280 for plot in plots] == [True, True]
    before, after = browser.find_elements(By.CSS_SELECTOR, "pre.wrapped")[:2]
    assert (before.location["y"] == after.location["y"]) == (width == 1200)


@pytest.mark.slow(ci=True)
def test_a_table_of_5000_rows_is_sorted_and_filtered_and_leads_to_each_plot(browser, tmp_path):
    errors = [TensorError("output 0", 0.01)]
    rows = [
        passing(f"m{number}", max_abs_error=number * 1e-9, tensor_errors=errors) for number in range(4999)
    ]
    show(browser, tmp_path, run(*rows, failing("wrong")))
    browser.find_elements(By.CSS_SELECTOR, "#models th")[1].click()
    by_error = browser.execute_script(SHOWN_NAMES)
    assert (by_error[0], by_error[-2:], len(by_error)) == ("wrong", ["m1", "m0"], 5000)
    browser.find_element(By.ID, "filter").send_keys("M4998")
    assert browser.execute_script(SHOWN_NAMES) == ["m4998"]
    browser.find_element(By.CSS_SELECTOR, "#models tbody tr:not([hidden]) a").click()
    assert browser.find_element(By.CSS_SELECTOR, "#row-5000[open] svg").is_displayed()
