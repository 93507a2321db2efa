"""What a new user does first. `dev.py installs` runs this on each kind of install."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from coreml_builders import detector
from playwright.sync_api import expect


def test_the_command_on_both_formats(tmp_path, cnn_path, photo_path):
    (tmp_path / "d.mlmodel").write_bytes(detector().SerializeToString())
    program = shutil.which("layerscope", path=Path(sys.executable).parent)
    for model, last in ((cnn_path, "logits"), ("d.mlmodel", "coordinates")):
        command = [program, "shapes", model, photo_path, "--json"]
        report = json.loads(subprocess.check_output(command, cwd=tmp_path))
        assert (report["failure"], report["tensors"][-1]["name"]) == (None, last)


def test_the_viewer_netron_and_the_panel(show):
    notebook = show("%scope cnn.onnx photo.png")
    expect(notebook.label("1×16×64×96")).to_be_visible()
    notebook.wait_for_netron()
    expect(notebook.netron.locator(".graph-node", has_text="Conv")).to_have_count(2)
    notebook.command("layerscope:show-panel")
    notebook.panel.locator('[data-node="/down/Relu"]').click()
    expect(notebook.panel.get_by_role("img", name="Histogram")).to_be_visible()
