"""The viewer in real JupyterLab, under a URL prefix."""

import re

import coremltools as ct
import onnx
import psutil
import pytest
from builders import FOREVER, counting_loop, parse, small_cnn
from coreml_builders import detector, two_layers
from playwright.sync_api import expect
from processes import has_ended, wait_until

SELECTED = re.compile("ls-selected")
MARKUP = "<img src=x onerror=document.title='pwned'>"


def netron_node(notebook, name):
    return notebook.netron.locator(f'[id="node-name-{name}"]')


def test_the_main_job(show):
    notebook = show("%scope cnn.onnx photo.png")
    viewer = notebook.viewer
    expect(notebook.label("1×3×64×96")).to_have_text("1×3×64×96")
    expect(viewer.locator(".ls-input")).to_contain_text("photo.png 90×60 · letterboxed to 96×64")
    expect(viewer.locator(".ls-assumed").last).to_have_text("0–1 (assumed)")
    notebook.wait_for_netron()
    expect(notebook.netron.locator('[data-shape="1×16×32×48"]').first).to_have_text("1×16×32×48")

    notebook.box("/stem/conv/Conv").click()
    expect(netron_node(notebook, "/stem/conv/Conv")).to_have_class(re.compile(r"\bselect\b"))
    inspector = viewer.locator(".ls-inspector")
    expect(inspector).to_contain_text("pads [1, 1, 1, 1]")
    expect(inspector.locator("tr", has_text="w0")).to_contain_text("16×3×3×3")
    mean = notebook.in_kernel("print(f\"{_.trace['stem'].mean:.4g}\")")
    expect(inspector.locator(".ls-tensors tr").last).to_contain_text(mean)

    netron_node(notebook, "/down/Relu").locator(".node-item-type").click()
    expect(notebook.box("/down/Relu")).to_have_class(SELECTED)
    expect(inspector.locator(".ls-subject")).to_have_text("Relu /down/Relu")
    assert notebook.in_kernel("print(_.selected.name)") == "/down/Relu"

    # Shape arithmetic is folded until someone asks for it.
    netron_node(notebook, "/head/Concat").locator(".node-item-type").click()
    expect(notebook.box("/head/Concat")).to_have_class(SELECTED)
    expect(notebook.label("2")).to_have_text("2 = [1, -1]")


def test_netron_shows_a_weight_that_it_fetches_from_the_kernel(show):
    notebook = show("%scope cnn.onnx")
    notebook.wait_for_netron()
    netron_node(notebook, "/down/conv/Conv").locator(".node-argument").first.click()
    weight = onnx.numpy_helper.to_array(small_cnn().graph.initializer[1])
    expect(notebook.netron.locator("#sidebar")).to_contain_text(str(float(weight.max())))


def test_a_failure_opens_on_its_node(show):
    notebook = show("%scope cnn.onnx photo.png --size 8x13", "failed")
    expect(notebook.viewer.locator(".ls-finding")).to_contain_text("Concat /up/Concat gets")
    culprit = notebook.box("/up/Concat")
    expect(culprit).to_be_in_viewport(ratio=1)
    expect(culprit.locator(".ls-body")).to_have_css("fill", "rgb(211, 47, 47)")
    for shape in ("1×16×14×8", "1×16×13×8"):
        expect(notebook.viewer.locator(f'.ls-failed[data-shape="{shape}"]').first).to_be_attached()
    expect(notebook.box("/head/Pool")).to_have_class(re.compile("ls-idle"))
    expect(notebook.box("/up/Resize")).not_to_have_class(re.compile("ls-idle"))


def test_tracing_again_updates_both_panes_without_moving_them(show):
    notebook = show("model = ls.load('cnn.onnx')\nls.view(model, 'photo.png')")
    notebook.wait_for_netron()
    notebook.box("/stem/Relu").click()
    before = notebook.box("/stem/Relu").bounding_box()
    notebook.in_kernel("model.trace(ls.image('photo.png', size=(32, 16)))")
    expect(notebook.label("1×3×16×32")).to_be_visible()
    expect(notebook.netron.locator('[data-shape="1×3×16×32"]')).to_be_attached()
    expect(notebook.viewer.locator('[data-shape="1×3×64×96"]')).to_have_count(0)
    assert (notebook.box("/stem/Relu").bounding_box()) == before

    notebook.in_kernel("model.trace(ls.image('photo.png', size=(8, 13)))")
    notebook.wait_for("failed")
    expect(notebook.box("/stem/Relu")).to_have_class(SELECTED)
    notebook.viewer.get_by_text("Go there").click()
    expect(notebook.box("/up/Concat")).to_have_class(SELECTED)


def test_pointer_and_keyboard(show):
    notebook = show("%scope cnn.onnx")
    page, viewer, relu = notebook.page, notebook.viewer, notebook.box("/stem/Relu")
    start, surface = relu.bounding_box(), viewer.locator(".ls-surface").bounding_box()
    page.mouse.move(surface["x"] + 20, surface["y"] + 100)
    page.mouse.down()
    page.mouse.move(surface["x"] + 70, surface["y"] + 130, steps=4)
    page.mouse.up()
    expect(viewer.locator(".ls-surface")).to_be_focused()
    page.wait_for_timeout(100)
    moved = relu.bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    page.keyboard.press("+")
    page.wait_for_timeout(100)
    assert relu.bounding_box()["height"] == pytest.approx(start["height"] * 1.3, rel=0.05)
    page.keyboard.press("f")
    for node in ("image", "logits"):
        expect(notebook.box(node)).to_be_in_viewport(ratio=1)

    notebook.box("image").click()
    expect(viewer.locator(".ls-surface")).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(relu).to_have_count(0)
    group = viewer.locator('[aria-expanded="false"]')
    expect(group).to_contain_text("stem")
    group.click()
    expect(relu).to_be_visible()

    divider = viewer.locator(".ls-columns > .ls-divider")
    at = divider.bounding_box()
    divider.hover()
    page.mouse.down()
    page.mouse.move(at["x"] + 200, at["y"] + 100, steps=4)  # over Netron's frame
    page.mouse.up()
    assert divider.bounding_box()["x"] == pytest.approx(at["x"] + 200, abs=6)


def test_shapes_fill_in_during_an_endless_run_that_can_be_stopped(show):
    notebook = show(f"ls.view('loop.onnx', {FOREVER})", "tracing")
    notebook.box("loop/body/increment").click()
    expect(notebook.viewer.locator(".ls-inspector")).to_contain_text(
        re.compile(r"iteration \d+,\d+")
    )
    notebook.wait_for_netron()
    expect(netron_node(notebook, "increment")).to_have_class(re.compile(r"\bselect\b"))
    notebook.viewer.get_by_role("button", name="Stop").click()
    expect(notebook.viewer.get_by_role("status")).to_contain_text("stopped")
    notebook.viewer.get_by_role("button", name="Run again").click()
    notebook.wait_for("tracing")


def test_a_busy_kernel_holds_back_neither_the_graph_nor_its_shapes(show):
    source = """import os, time
display(view := ls.view('cnn.onnx', 'photo.png'))
while not os.path.exists('seen'): time.sleep(0.05)"""
    notebook = show(source)
    expect(notebook.label("1×3×64×96")).to_be_visible()
    notebook.page.evaluate("jupyterapp.serviceManager.contents.save('seen', {type: 'directory'})")
    notebook.wait_for_netron()
    assert notebook.in_kernel("print(view._structure + view._run)") == "b''"


def test_a_large_graph_is_culled_and_netron_waits_for_a_click(show):
    steps = " ".join(f'["n{n}"] t{n + 1} = Neg(t{n})' for n in range(1001))
    notebook = show("%scope long.onnx", long=parse(f"g (float[4] t0) => (t1001) {{ {steps} }}"))
    assert notebook.viewer.locator("[data-node]").count() < 50
    notebook.in_kernel("_.select('n900')")
    expect(notebook.box("n900")).to_be_in_viewport()
    expect(notebook.viewer.locator("iframe")).to_have_count(0)
    notebook.viewer.get_by_role("button", name="Open in Netron").click()
    notebook.wait_for_netron()
    expect(netron_node(notebook, "n900")).to_have_class(re.compile(r"\bselect\b"))


def test_names_stay_text(show):
    model = parse('g (float[2] x) => (y) { y = v.Odd<note="">(x) }', imports='"v": 1')
    node = model.graph.node[0]
    node.name = node.input[0] = model.graph.input[0].name = MARKUP
    node.attribute[0].s = MARKUP.encode()
    notebook = show("%scope markup.onnx", "failed", markup=model)
    notebook.wait_for_netron()
    for part in (".ls-finding", ".ls-input", ".ls-attributes"):
        expect(notebook.viewer.locator(part)).to_contain_text(MARKUP)
    expect(notebook.page.locator('img[src="x"]')).to_have_count(0)


def test_both_panes_follow_the_dark_theme(show):
    notebook = show("%scope cnn.onnx")
    notebook.wait_for_netron()
    try:
        notebook.command("apputils:change-theme", theme="JupyterLab Dark")
        expect(notebook.viewer).to_have_css("background-color", "rgb(17, 17, 17)")
        expect(notebook.netron.locator("#target")).to_have_css(
            "background-color", "rgb(64, 64, 64)"
        )
    finally:
        notebook.command("apputils:change-theme", theme="JupyterLab Light")
        expect(notebook.viewer).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_file_browser_inserts_a_cell(show):
    notebook = show("", state=None)
    files = notebook.page.locator(".jp-DirListing-item")
    files.filter(has_text="photo.png").click()
    files.filter(has_text="cnn.onnx").click(modifiers=["ControlOrMeta"])
    files.filter(has_text="cnn.onnx").click(button="right")
    notebook.page.get_by_role("menuitem", name="Insert a %scope Cell").click()
    expect(notebook.page.locator(".jp-Cell").nth(1)).to_contain_text("%scope cnn.onnx photo.png")
    notebook.run(1)
    notebook.wait_for("traced")


def test_a_pipeline_has_stages_that_open_and_netron_draws_it(show, lab):
    ct.utils.save_spec(detector(permuted=False), str(lab[2] / "detector.mlmodel"))
    notebook = show("%scope detector.mlmodel photo.png", "failed")
    expect(notebook.box("model1")).to_have_class(re.compile("ls-failed"))
    notebook.wait_for_netron()
    for shape in ("1×1×3×16×1", "16×4"):
        expect(notebook.label(shape)).to_be_attached()
        expect(notebook.netron.locator(f'[data-shape="{shape}"]').first).to_be_attached()
    notebook.in_kernel("_.select('model0')")
    notebook.box("model0").locator(".ls-head").click()
    expect(notebook.box("model0/boxes_permute")).to_have_count(0)
    expect(notebook.label("1×1×3×16×1")).to_be_visible()


def test_a_package_without_weights_opens_from_the_file_browser(show, lab):
    two_layers().save(str(package := lab[2] / "bare.mlpackage"))
    next(package.rglob("weight.bin")).unlink()
    notebook = show("", state=None)
    notebook.page.locator(".jp-DirListing-item", has_text="bare.mlpackage").click(button="right")
    notebook.page.get_by_role("menuitem", name="Insert a %scope Cell").click()
    notebook.run(1)
    notebook.wait_for("failed")
    expect(notebook.viewer.locator(".ls-label", has_text="2×5")).to_be_visible()
    notebook.wait_for_netron()


def test_two_views_run_at_once_and_a_restart_leaves_no_worker(show):
    notebook = show(
        f"display(ls.view('loop.onnx', {FOREVER}), ls.view('cnn.onnx', 'photo.png'))", "tracing"
    )
    endless, other = (notebook.page.locator(".layerscope").nth(at) for at in (0, 1))
    expect(other).to_have_attribute("data-state", "traced")
    expect(other.locator('[data-shape="1×16×64×96"]').first).to_be_attached()
    expect(endless).to_have_attribute("data-state", "tracing")
    expect(endless.locator('[data-shape="1×16×64×96"]')).to_have_count(0)

    workers = psutil.Process(int(notebook.in_kernel("import os; print(os.getpid())"))).children()
    assert len(workers) == 2
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    wait_until(lambda: all(map(has_ended, workers)))
    expect(endless.get_by_role("status")).to_contain_text("stopped after")
    other.locator('[data-node="/down/Relu"]').first.click()
    for part in (".ls-findings", ".ls-look"):
        expect(other.locator(part)).to_contain_text("The kernel has restarted")


def test_a_view_of_a_file_that_was_exported_again_says_so(show, lab):
    notebook = show("%scope again.onnx photo.png", again=small_cnn())
    (lab[2] / "again.onnx").write_bytes(counting_loop().SerializeToString())
    notebook.box("/down/Relu").click()
    expect(notebook.viewer.locator(".ls-look")).to_contain_text("has changed or gone since")
