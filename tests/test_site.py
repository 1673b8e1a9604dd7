"""The manual as a site, in a real browser."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

from tests.notebook.lab import PATIENCE, chromium
from tests.support import ROOT, need

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def site():
    """A browser, and the address of each page."""
    need(shutil.which("chromedriver"), "Chromium and its driver are not installed")
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=ROOT, check=True)
    folder = ROOT / "site"
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        pages = sorted(page.relative_to(folder).as_posix() for page in folder.rglob("index.html"))
        yield browser, [f"http://127.0.0.1:{server.server_port}/{page}" for page in pages]
        server.shutdown()


def too_wide(site, width, selector):
    """The pages on which one of these elements would have to be scrolled sideways."""
    browser, pages = site
    browser.set_window_size(width, 1000)
    script = """return [...document.querySelectorAll(arguments[0])]
        .some((node) => node.scrollWidth > node.clientWidth + 1)"""
    found = []
    for page in pages:
        browser.get(page)
        if browser.execute_script(script, selector):
            found.append(page)
    return found


def test_no_table_is_cut_off_on_a_large_screen(site):
    assert too_wide(site, 1920, "table, .md-typeset__scrollwrap") == []


def test_no_page_is_wider_than_a_phone(site):
    assert too_wide(site, 400, "html") == []


def test_searching_for_save_finds_the_function(site):
    browser, pages = site
    browser.set_window_size(1400, 1000)
    browser.get(pages[0])

    def first_result_opens(_):
        keys = ActionChains(browser).send_keys("/").pause(0.5)
        keys.key_down(Keys.CONTROL).send_keys("a").key_up(Keys.CONTROL)
        keys.send_keys("save").pause(1).send_keys(Keys.ENTER).pause(0.5).perform()
        return browser.current_url != pages[0]  # the index may not have loaded yet

    WebDriverWait(browser, PATIENCE).until(first_result_opens)
    assert browser.current_url.endswith("#daskproc.save")
