#!/usr/bin/env python3
"""Set up everything, then do a task. Needs Python 3.11+ and Node.

python3 dev.py tour [JUPYTERLAB OPTION ...]    open the tour
python3 dev.py test [PYTEST OPTION ...]        run the linters and all tests
python3 dev.py bench [SECTION ...]             measure beside the peers
python3 dev.py installs                        try a wheel, an sdist and a git URL
python3 dev.py versions [oldest|newest|python] test those dependencies, or the newest Python
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
NEWEST_PYTHON = "python3.13"  # that coremltools has a wheel for
PIP_INSTALL = ("python", "-m", "pip", "install", "--quiet")
PYTEST = ("python", "-m", "pytest", "--numprocesses=2", "--dist=loadfile")
USER_PATH = os.environ["PATH"]


def run(program: str, *arguments: str | Path) -> None:
    print("$", program, *arguments, flush=True)
    executable = shutil.which(program) or sys.exit(f"{program} is not installed, or not on PATH.")
    if status := subprocess.run([executable, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def enter(environment: Path, python: str = sys.executable) -> None:
    """From now on, `run` uses this environment's programs."""
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    os.environ["PATH"] = USER_PATH
    if not shutil.which("pip", path=programs):
        run(python, "-m", "venv", environment)
    os.environ["PATH"] = f"{programs}{os.pathsep}{USER_PATH}"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def install(package: str) -> None:
    enter(ENVIRONMENT)
    run("npm", "ci", "--no-audit", "--no-fund")
    # This also builds the widget and the JupyterLab extension, afresh each time.
    run(*PIP_INSTALL, "--editable", package)


def build_into(folder: Path) -> tuple[Path, Path]:
    """An sdist, and the wheel that is made from it."""
    enter(ENVIRONMENT)
    run(*PIP_INSTALL, "build")
    run("python", "-m", "build", "--outdir", folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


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
    install(".[test,converters]")
    provide_chromium()
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    run("npm", "run", "lint")
    run("npm", "test")
    run(*PYTEST, *options)


def bench(options: list[str]) -> None:
    install(".[test,converters,bench]")
    provide_chromium()
    run("python", "benchmarks", *options)


def installs(options: list[str]) -> None:
    """Each in a new environment. The git URL gives the last commit."""
    with tempfile.TemporaryDirectory() as scratch:
        sdist, wheel = build_into(Path(scratch))
        for at, source in enumerate((str(wheel), str(sdist), f"git+{ROOT.as_uri()}")):
            enter(Path(scratch, str(at)))
            run(*PIP_INSTALL, source, "playwright", "pytest", "pytest-timeout")
            provide_chromium()
            run("python", "-m", "pytest", "tests/test_first_use.py", *options)


def versions(options: list[str]) -> None:
    """The oldest are the lower bounds in pyproject.toml."""
    import tomllib

    needs = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    oldest: list[str] = [re.sub(r">=([\d.]+).*", r"==\1", need) for need in needs]
    recipes: dict[str, tuple[str, str, list[str]]] = {
        "oldest": (sys.executable, "test,converters", oldest),
        "newest": (sys.executable, "test,converters", []),
        "python": (NEWEST_PYTHON, "test", []),  # The converters have no build for it.
    }
    with tempfile.TemporaryDirectory() as scratch:
        _, wheel = build_into(Path(scratch))
        for name in [word for word in options if word in recipes] or recipes:
            python, extras, pins = recipes[name]
            enter(Path(scratch, name), python)
            run(*PIP_INSTALL, f"{wheel}[{extras}]", *pins)
            provide_chromium()
            run(*PYTEST, *(word for word in options if word not in recipes))


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036  This script runs before anything checks that.
        sys.exit("layerscope needs Python 3.11 or newer.")
    tasks = {task.__name__: task for task in (tour, test, bench, installs, versions)}
    task = tasks.get("".join(sys.argv[1:2])) or sys.exit(__doc__)
    try:
        task(sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)
