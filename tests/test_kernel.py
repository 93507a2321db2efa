"""The magic, completion and the tour, in a real kernel."""

import json
import re
import shlex
import time
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import onnx
import pytest
from builders import FOREVER, counting_loop, noise, parse, plain_run, small_cnn
from jupyter_client.manager import start_new_kernel
from PIL import Image

import layerscope as ls

ROOT = Path(__file__).parents[1]
CORE_ML_PAGE = ROOT / "docs/coreml.md"
HOSTILE = "{__import__('os').mkdir('pwned')} $HOME"


class Kernel:
    def __init__(self, folder):
        self.folder = folder
        self.manager, self.client = start_new_kernel(cwd=folder)

    def run(self, code, on_message=lambda message: None):
        """All that the cell shows, as text."""
        shown = []

        def collect(message):
            content = message["content"]
            if message["msg_type"] in ("stream", "execute_result", "display_data", "error"):
                data = content.get("data", {}).get("text/plain")
                shown.append(content.get("text") or data or "\n".join(content["traceback"]))
            on_message(message)

        self.client.execute_interactive(code, output_hook=collect, timeout=60, stop_on_error=False)
        return "".join(shown).strip()

    def complete(self, line):
        """Each way in which Tab could go on."""
        content = self.client.complete(line, reply=True, timeout=60)["content"]
        return [line[: content["cursor_start"]] + match for match in content["matches"]]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    (folder / "my models").mkdir()
    for name in ("cnn.onnx", "my models/résumé.ONNX"):
        (folder / name).write_bytes(small_cnn().SerializeToString())
    onnx.save(counting_loop(), folder / "loop.onnx")
    hostile = parse("g (float[2] x) => (y) { y = Neg(x) }")
    hostile.graph.node[0].output[0] = hostile.graph.output[0].name = HOSTILE
    onnx.save(hostile, folder / "hostile.onnx")
    Image.new("RGB", (90, 60), "red").save(folder / "photo.png")
    kernel = Kernel(folder)
    assert kernel.run("%load_ext layerscope\nimport layerscope as ls, numpy as np") == ""
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


def test_the_magic_opens_a_view(kernel):
    kernel.run("view = %scope 'my models/résumé.ONNX' photo.png --order bgr")
    assert kernel.run("view.trace['low'].shape") == "(1, 16, 32, 48)"
    assert "BGR, 0–1 (assumed)" in kernel.run("view")


def test_paths_as_people_write_them(kernel):
    (folder := kernel.folder / "Mes modèles").mkdir()
    onnx.save(small_cnn(), folder / "new.ONNX", "protobuf")
    Image.new("RGB", (64, 32)).save(folder / "thé 1.JPG")
    kernel.run(f"import os; os.environ['HOME'] = {str(kernel.folder)!r}")
    for words in (
        r"'Mes modèles/new.ONNX' '~/Mes modèles/thé 1.JPG'",
        r'''".\Mes modèles\new.ONNX" image="~\Mes modèles\thé 1.JPG"''',
    ):
        assert "1×16×32×64" in kernel.run(f"%scope shapes {words} -t skip")


def test_verbs_take_variables(kernel):
    kernel.run("model = ls.load('cnn.onnx'); batch = np.ones((1, 3, 4, 6), 'f'); path = 'cnn.onnx'")
    for line in ("model batch", "$path image=batch", "./{path} image={batch}"):
        assert re.search(r"low +Relu +1×16×2×3", kernel.run(f"%scope shapes {line}"))
    assert json.loads(kernel.run("%scope predict model batch --json"))["outputs"][0]["shape"] == [
        1,
        8,
    ]
    assert (
        kernel.run(
            "at = 'low'\ncut = %scope truncate model $at -o head.onnx\nlen(cut.result.nodes)"
        )
        == "4"
    )
    assert len(onnx.load(kernel.folder / "head.onnx").graph.node) == 4


def test_the_cell_magic_takes_its_last_expression(kernel):
    shown = kernel.run(
        "%%scope shapes cnn.onnx -t low\nside = 10\nnp.ones((1, 3, side, side), 'f')"
    )
    assert "1×16×5×5" in shown
    assert kernel.run("side") == "10"
    kernel.run("%%scope cnn.onnx\nls.image('photo.png', size=8)")
    assert kernel.run("_.trace['low'].shape") == "(1, 16, 4, 4)"


def test_help_and_errors_come_without_our_stack(kernel):
    assert "truncate" in kernel.run("%scope")
    assert "--tensor" in kernel.run("%scope shapes --help")
    for line, words in {
        "%scope absent.onnx": "no file `absent.onnx`",
        "%scope cnn.onnx --bogus": "unrecognized",
        "%scope 'cnn.onnx": "quotation mark",
        "%scope predict cnn.onnx photo.png --size 8x13": "Concat `/up/Concat` gets",
        "%%scope cnn.onnx\nx = 1": "ends with an expression",
    }.items():
        shown = kernel.run(line)
        assert words in shown
        assert ".py" not in shown


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%scope tr", ["%scope truncate"]),
        ("%scope cn", ["%scope cnn.onnx"]),
        ("%scope my", ["%scope 'my models/'"]),
        ("%scope 'my models/'r", ["%scope 'my models/résumé.ONNX'"]),
        ("%scope cnn.onnx ph", ["%scope cnn.onnx photo.png"]),
        ("%%scope cnn.onnx ima", ["%%scope cnn.onnx image="]),
        ("%scope cnn.onnx image=ph", ["%scope cnn.onnx image=photo.png"]),
        ("%scope cnn.onnx --ord", ["%scope cnn.onnx --order"]),
        ("%scope cnn.onnx --order b", ["%scope cnn.onnx --order bgr"]),
        ("%scope shapes cnn.onnx -t jo", ["%scope shapes cnn.onnx -t joined"]),
        (
            "%scope truncate cnn.onnx /up/",
            [f"%scope truncate cnn.onnx /up/{n}" for n in ("Resize", "Concat")],
        ),
        ("%scope absent.onnx ph", ["%scope absent.onnx photo.png"]),
    ],
)
def test_tab_completion(kernel, typed, offered):
    assert kernel.complete(typed) == offered


def test_other_completion_is_left_alone(kernel):
    assert "np.arange" in kernel.complete("np.aran")


def test_a_completed_name_stays_text(kernel):
    [line] = kernel.complete("%scope shapes hostile.onnx -t {")
    assert json.loads(kernel.run(f"{line} --json"))["tensors"][0]["name"] == HOSTILE
    assert not (kernel.folder / "pwned").exists()


def test_an_inserted_cell_keeps_a_name_as_text(kernel):
    kernel.run("from layerscope.jupyter.cells import cell_for; odd = ls.view('hostile.onnx')")
    source = kernel.run("odd.trace; print(cell_for(odd._session, odd.model.outputs[0].id))")
    assert kernel.run(f"print({source}.name)") == HOSTILE


def test_interrupting_the_kernel_ends_a_long_run_that_shows_progress(kernel):
    interrupted = []

    def interrupt_once_it_shows_progress(message):
        if "iteration" in message["content"].get("text", "") and not interrupted:
            interrupted.append(kernel.manager.interrupt_kernel())

    kernel.run("looping = ls.load('loop.onnx')")
    assert "nterrupt" in kernel.run(f"looping.trace({FOREVER})", interrupt_once_it_shows_progress)
    assert kernel.run("looping.trace({'count': 2, 'start': [0, 0]})['end'].values") == "[2.0, 2.0]"


def test_interrupting_an_idle_kernel_stops_a_views_run(kernel):
    kernel.run(f"endless = ls.view('loop.onnx', {FOREVER})")
    while kernel.run("'next' in endless._session.trace") != "True":
        time.sleep(0.05)
    kernel.manager.interrupt_kernel()
    assert kernel.run("endless.trace.state") == "'stopped'"


def examples_in(*pages):
    """Each block as a cell. One marked `text` is output, and `sh` is set-up."""
    for page in pages:
        for language, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.S):
            assert language in ("python", "console", "text", "sh"), page
            assert language == "python" or not re.search(r"^%|^import ", code, re.M), page
            if language == "python":
                yield code
            elif language == "console":
                commands = (shlex.split(line)[2:] for line in code.splitlines())
                checks = (f"assert layerscope.cli.main({words}) == 0" for words in commands)
                yield "\n".join(["import layerscope.cli", *checks])


def test_the_tour_finds_what_it_drew_and_the_docs_run_on_its_files(tmp_path):
    pytest.importorskip("torch")
    tour = nbformat.read(ROOT / "notebooks/tour.ipynb", as_version=4)
    pages = sorted({ROOT / "README.md", *ROOT.glob("docs/*.md")} - {CORE_ML_PAGE})
    report = """import json
print(json.dumps([drawn, [(d.label, d.box) for d in out.detections], broken.failure.node]))"""
    tour.cells.append(summary := nbformat.v4.new_code_cell(report))
    tour.cells += map(nbformat.v4.new_code_cell, examples_in(*pages))
    nbclient.NotebookClient(tour, resources={"metadata": {"path": tmp_path}}).execute()
    drawn, detected, failed = json.loads(summary.outputs[0].text)
    assert (len(detected), failed) == (len(drawn), "/peaks/GreaterOrEqual")
    for kind, x, y, size, _ in drawn:
        box = [x - size / 2, y - size / 2, x + size / 2, y + size / 2]
        assert any(kind == found and np.allclose(box, at, atol=10) for found, at in detected)


def test_the_core_ml_notebook_shows_its_three_mistakes(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/coreml_pipeline.ipynb", as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, examples_in(CORE_ML_PAGE))
    report = """import json
seen = [(t.failure.node, t["classes"].shape[2:]) for t in (first, second, third)]
print(json.dumps([seen, first.inputs["image"].description, mended.trace().failure]))"""
    notebook.cells.append(nbformat.v4.new_code_cell(report))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    seen, picture, failure = json.loads(notebook.cells[-1].outputs[0].text)
    assert seen == [["nms", [80, 507, 1]], ["nms", [1, 506, 79]], ["weigh", [1, 507, 80]]]
    assert "1280×720, letterboxed to 416×416" in picture
    assert failure is None
    assert not ls.check(tmp_path / "repaired.mlmodel")


def test_the_invalid_model_ends_with_a_mended_file_and_a_version(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/invalid_model.ipynb", as_version=4)
    report = "print([f.node for f in found], [f.node for f in mended], mended.oldest)"
    notebook.cells.append(nbformat.v4.new_code_cell(report))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    expected = "['search', 'attention', None] ['attention'] onnxruntime 1.17.0 or later"
    assert notebook.cells[-1].outputs[0].text.strip() == expected
    tokens = plain_run(tmp_path / "whisper_mended.onnx", {"features": noise(1, 8, 8)})["tokens"]
    assert tokens.ravel().tolist() == [1, 4, 7, 10, 13, 16]


def last_words(name, report, folder):
    pytest.importorskip("torch")
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"import json; print(json.dumps({report}))"))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return json.loads(notebook.cells[-1].outputs[0].text)


def test_the_converted_lstm_is_mended_and_agrees_in_all_three_forms(tmp_path):
    sound = "[c.findings for c in (against_onnx, against_core_ml, between_files)]"
    told = last_words(
        "converted_lstm", f"[found[0].code, {sound}, stale.findings[0].node]", tmp_path
    )
    assert told == ["duplicate-tensor-name", [[], [], []], "/lstm/LSTM"]


def test_the_bias_free_lstm_is_counted(tmp_path):
    told = last_words("counting_operations", "[by_formula, cost['lstm'].macs]", tmp_path)
    assert told == [29_491_200] * 2


def test_the_upgrade_is_told_in_a_few_lines(tmp_path):
    title, change, _ = last_words("after_an_upgrade", "told", tmp_path).splitlines()
    assert "1 change. Packages changed: coremltools 7.2 → " in title
    assert "`mode` is TANH_APPROXIMATION, and was EXACT" in change
