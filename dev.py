#!/usr/bin/env python3
"""Set up everything in .venv, then do a task. Needs Python 3.11+ and Node.

python3 dev.py tour [JUPYTERLAB OPTION ...]
python3 dev.py test [PYTEST OPTION ...]
python3 dev.py bench [SECTION ...]
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
BIN = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def run(program: str, *arguments: str) -> None:
    print("$", program, *arguments, flush=True)
    executable = shutil.which(program) or sys.exit(f"{program} is not installed, or not on PATH.")
    if status := subprocess.run([executable, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def install(package: str) -> None:
    if not shutil.which("pip", path=BIN):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    run("npm", "ci", "--no-audit", "--no-fund")
    # This also builds the widget and the JupyterLab extension, afresh each time.
    run("python", "-m", "pip", "install", "--quiet", "--editable", package)


def provide_chromium() -> None:
    """Leaves LAYERSCOPE_CHROMIUM unset if the tests are to use Playwright's own."""
    if os.environ.get("LAYERSCOPE_CHROMIUM"):
        return
    if not any(map(shutil.which, BROWSERS)):
        if IS_ROOT and shutil.which("apt-get"):
            run("apt-get", "update", "-qq")
            run("apt-get", "install", "-qq", "--yes", "chromium")
        else:
            run("python", "-m", "playwright", "install", "chromium")
    if found := next(filter(None, map(shutil.which, BROWSERS)), None):
        os.environ["LAYERSCOPE_CHROMIUM"] = found


def tour(options: list[str]) -> None:
    install(".")
    quiet = [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    run(
        "python",
        "-m",
        "jupyterlab",
        "notebooks/tour.ipynb",
        *quiet,
        *["--allow-root"] * IS_ROOT,
        *options,
    )


def test(options: list[str]) -> None:
    install(".[test]")
    provide_chromium()
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    run("npm", "run", "lint")
    run("npm", "test")
    run("python", "-m", "pytest", *options)


def bench(options: list[str]) -> None:
    install(".[test,bench]")
    provide_chromium()
    run("python", "benchmarks", *options)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036  This script runs before anything checks that.
        sys.exit("layerscope needs Python 3.11 or newer.")
    task = {"tour": tour, "test": test, "bench": bench}.get("".join(sys.argv[1:2])) or sys.exit(
        __doc__
    )
    try:
        task(sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)
