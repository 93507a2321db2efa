"""A real JupyterLab under a URL prefix, and a real browser that may reach only loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright

PREFIX = "/user/someone/"
expect.set_options(timeout=30_000)


@contextmanager
def jupyter_lab(root, home):
    """Yields a function from a path in `root` to the URL that opens it, in either app."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(f"--port={port}", "--ServerApp.port_retries=0", f"--ServerApp.base_url={PREFIX}"),
        *(f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={root}"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    base = f"http://127.0.0.1:{port}{PREFIX}"
    environment = os.environ | {name: str(home / name) for name in folders}
    settings = home / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with open(home / "lab.log", "w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        _wait_for(f"{base}api/status?token={token}", server, home / "lab.log")

        def url_of(path, app="lab"):
            page = f"lab/workspaces/{secrets.token_hex(4)}/tree" if app == "lab" else "notebooks"
            return f"{base}{page}/{path}?token={token}"

        yield url_of
    finally:
        server.terminate()
        server.wait(30)


def _wait_for(url, server, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(url).close()
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


@contextmanager
def chromium():
    names = [os.environ.get("LAYERSCOPE_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        try:
            yield browser
        finally:
            browser.close()


class Notebook:
    """An open notebook. `outside` lists requests that tried to leave loopback."""

    def __init__(self, browser, url_of, root, cells, size=(1500, 1050), app="lab"):
        self.outside, self.errors = [], []
        self.name = name = f"{secrets.token_hex(4)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, root / name)
        viewport = {"width": size[0], "height": size[1]}
        self.context = browser.new_context(viewport=viewport, color_scheme="no-override")
        self.context.route(lambda url: not is_local(url), lambda route: route.abort())
        self.page = page = self.context.new_page()
        page.on("request", lambda request: self._note(request.url))
        self.on_message = lambda message: None
        page.on("websocket", self._listen_to)
        page.on("pageerror", lambda error: self.errors.append(f"{error}\n{error.stack}"))
        page.goto(url_of(name, app))
        self.wait_for_kernel()
        self.panel = page.locator("#layerscope-panel")
        self.viewer = page.locator(".layerscope").first
        self.netron = self.viewer.frame_locator("iframe")

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle' && !document.getElementById('jupyterlab-splash')",
            timeout=90_000,
        )

    def _listen_to(self, socket):
        self._note(socket.url)
        socket.on("framereceived", lambda message: self.on_message(message))

    def _note(self, url):
        if not is_local(url):
            self.outside.append(url)

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments])

    def run(self, index):
        self.page.evaluate(
            "i => { jupyterapp.shell.currentWidget.content.activeCellIndex = i }", index
        )
        self.command("notebook:run-cell")

    def in_kernel(self, code):
        """What the code prints. Nothing moves in the page."""
        return self.page.evaluate(
            """async code => {
              const open = [...jupyterapp.shell.widgets("main")];
              const future = open.find(tab => tab.content?.activeCell).sessionContext.session.kernel
                .requestExecute({ code, store_history: false });
              let text = "";
              future.onIOPub = ({ content }) => { text += content.text ?? content.evalue ?? ""; };
              await future.done;
              return text.trim();
            }""",
            code,
        )

    def wait_for(self, state):
        expect(self.viewer).to_have_attribute("data-state", state)

    def wait_for_netron(self):
        expect(self.viewer.locator(".ls-netron")).to_have_attribute("data-netron", "ready")

    def box(self, node_id):
        return self.viewer.locator(f'[data-node="{node_id}"]').first

    def label(self, shape):
        return self.viewer.locator(f'.ls-diagram [data-shape="{shape}"]').first

    def press(self, name):
        self.viewer.get_by_role("button", name=name, exact=True).click()

    def close(self):
        self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        self.context.close()


def is_local(url):
    parts = urlsplit(url)
    return parts.scheme in ("blob", "data", "about") or parts.hostname == "127.0.0.1"
