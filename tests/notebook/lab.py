"""A real JupyterLab in a headless Chromium. Both keep to 127.0.0.1."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

PATIENCE = 180
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},  # draw the cells out of sight too
}


class Lab:
    def __init__(self, browser, address):
        self.browser, self._address = browser, address

    def open_notebook(self, name):
        self.browser.get(self._address.replace("?", f"lab/tree/{name}?reset&"))
        self.until(
            lambda: self.browser.execute_script(
                "const { sessionContext } = window.jupyterapp?.shell.currentWidget ?? {};"
                "return sessionContext?.session?.kernel?.status === 'idle'"
            )
        )

    def run_notebook(self, name):
        self.open_notebook(name)
        self.command("notebook:run-all-cells")

    def start_cell(self, code):
        """Run `code` in the notebook's first cell, in place of what that held."""
        self.browser.execute_script(
            "const { content } = window.jupyterapp.shell.currentWidget;"
            "content.activeCellIndex = 0;"
            "content.activeCell.model.outputs.clear();"
            "content.activeCell.model.sharedModel.setSource(arguments[0]);"
            "window.cellRun = window.jupyterapp.commands.execute('notebook:run-cell')",
            code,
        )

    def run_cell(self, code):
        self.start_cell(code)
        self.browser.execute_async_script("window.cellRun.finally(arguments[0])")
        assert "Traceback" not in self.page(), self.page()

    def explore(self, code):
        self.run_cell(code)
        self.until(lambda: self.find(".picture svg"))

    def command(self, name, **arguments):
        script = "window.jupyterapp.commands.execute(arguments[0], arguments[1])"
        self.browser.execute_script(script, name, arguments)

    def script(self, code):
        """Run JavaScript that knows the notebook as `panel`."""
        return self.browser.execute_script(
            f"const panel = window.jupyterapp.shell.currentWidget; {code}"
        )

    def execute(self, code):
        self.script(
            f"panel.sessionContext.session.kernel.requestExecute({json.dumps({'code': code})})"
        )

    def page(self):
        """The text of the notebook that can be seen."""
        return self.browser.find_element(By.CSS_SELECTOR, ".jp-Notebook").text

    def until(self, condition):
        missing = (NoSuchElementException, StaleElementReferenceException)
        return WebDriverWait(self.browser, PATIENCE, 0.05, missing).until(lambda _: condition())

    def find(self, selector):
        """An element of the explorer."""
        return self.browser.find_element(By.CSS_SELECTOR, f".dp-explorer {selector}")

    def find_all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, f".dp-explorer :is({selector})")

    def text(self, selector):
        """The text of an element of the explorer, which may be drawn anew at any moment."""
        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        return self.browser.execute_script(script, f".dp-explorer {selector}")

    def mouse(self, selector, x=0, y=0):
        """Actions that begin this many pixels from the middle of an element of the explorer."""
        element = self.find(selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return ActionChains(self.browser, 0).move_to_element_with_offset(element, x, y)

    def type(self, selector, text):
        self.find(selector).send_keys(Keys.CONTROL + "a" + Keys.NULL, text, Keys.ENTER)

    def choose_pattern(self, name):
        Select(self.find(".pattern")).select_by_visible_text(name)


@contextmanager
def jupyterlab(folder):
    with _server(folder) as address, chromium() as browser:
        browser.set_script_timeout(PATIENCE)
        yield Lab(browser, address)


@contextmanager
def _server(folder):
    home = folder / ".jupyter"
    for plugin, settings in SETTINGS.items():
        file = home / f"lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    token = secrets.token_hex()
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = {**os.environ, **dict.fromkeys(homes, str(home)), "JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    command += ["--LabApp.extension_manager=readonly", "--LabApp.news_url="]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    log = folder / "jupyterlab.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        port = json.loads((home / f"jpserver-{server.pid}.json").read_text())["port"]
        yield f"http://127.0.0.1:{port}/?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


def chromium():
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless",
        "--no-sandbox",  # which does not start as root, as in a container
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1400,1200",
    ):
        options.add_argument(flag)
    # With the driver's path given, Selenium looks for nothing to download.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
