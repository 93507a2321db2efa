import os
import re
import signal
from importlib.util import find_spec
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import pytest
from builders import counting_loop, small_cnn
from lab import Notebook, chromium, jupyter_lab
from PIL import Image

# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Page errors of Jupyter's own code: the first in Notebook 7.7, and the rest in the oldest release.
JUPYTERS_OWN = (
    r"\(reading 'schema'\)",
    r"\(reading 'last_modified'\)",
    "'filebrowser:open-path' not registered",
    "Canceled future for debug_request",
)

# For `dev.py versions python`, which cannot install the converters.
collect_ignore = [
    file.name
    for file in ([] if find_spec("torch") else Path(__file__).parent.glob("test_*.py"))
    if re.search(r"^(import|from) (torch|sklearn)", file.read_text("utf-8"), re.MULTILINE)
]


@pytest.fixture
def cnn_path(tmp_path):
    path = tmp_path / "cnn.onnx"
    path.write_bytes(small_cnn().SerializeToString())
    return path


@pytest.fixture
def photo_path(tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)).save(path)
    return path


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("notebooks")
    onnx.save(small_cnn(), root / "cnn.onnx")
    onnx.save(counting_loop(), root / "loop.onnx")
    Image.new("RGB", (90, 60), "red").save(root / "photo.png")
    with jupyter_lab(root, tmp_path_factory.mktemp("home")) as url_of, chromium() as browser:
        yield browser, url_of, root


@pytest.fixture
def show(lab):
    """Runs a cell in a new notebook. Whatever the test does, nothing may leave loopback."""
    opened = []

    def run(source, state="traced", app="lab", **models):
        for name, model in models.items():
            onnx.save(model, lab[2] / f"{name}.onnx")
        opened.append(
            Notebook(*lab, [f"%load_ext layerscope\nimport layerscope as ls\n{source}"], app=app)
        )
        opened[-1].run(0)
        if state:
            opened[-1].wait_for(state)
        return opened[-1]

    yield run
    for notebook in opened:
        notebook.close()
        ours = [error for error in notebook.errors if not re.search("|".join(JUPYTERS_OWN), error)]
        assert (notebook.outside, ours) == ([], [])
