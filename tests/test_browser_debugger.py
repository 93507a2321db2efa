"""Searching, colouring, inspecting, changing inputs and stepping, in a real browser."""

import base64
import io
import json
import re
from xml.etree import ElementTree

import coremltools as ct
import numpy as np
import onnx
from builders import noise, parse, plain_run
from coreml_builders import detector
from PIL import Image
from playwright.sync_api import expect
from test_decoding import PHOTO, giving, wants_blue_bytes, yolov8


def has(mark):
    return re.compile(rf"\bls-{mark}\b")


def picture_in(image):
    expect(image).to_have_attribute("src", re.compile("^data:"))
    return Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").partition(",")[2])))


def test_search_flow_overlays_and_export(show):
    notebook = show("%scope cnn.onnx photo.png")
    viewer, page, box = notebook.viewer, notebook.page, notebook.box
    box("image").click()
    expect(viewer.locator(".ls-surface")).to_be_focused()
    page.keyboard.press("/")
    field, tally = viewer.get_by_label("Search"), viewer.locator(".ls-search span")
    expect(field).to_be_focused()
    for query, found in {
        "op:conv": "2",
        "32x48": "2",
        "/^.up/": "2",
        "/(/": "bad",
        "relu": "2",
    }.items():
        field.fill(query)
        expect(tally).to_have_text(re.compile(f"^{found} "))
    expect(box("/stem/conv/Conv")).to_have_class(has("aside"))
    for _ in range(2):
        field.press("Enter")
    expect(box("/down/Relu")).to_have_class(has("selected"))
    field.fill("")

    notebook.press("Flow")
    expect(box("/down/conv/Conv")).to_have_class(has("upstream"))
    expect(box("/up/Resize")).to_have_class(has("downstream"))
    notebook.press("Flow")

    notebook.press("Close all")
    viewer.get_by_label("Colour by").select_option("memory")
    # Two tensors of 16×64×96 floats, rolled up onto their closed group.
    expect(viewer.locator(".ls-box", has_text="stem").locator(".ls-number")).to_have_text("786 kB")
    expect(viewer.locator(".ls-legend")).to_contain_text("Output memory")
    notebook.in_kernel("_.colour_by({'/up/Resize': 3, 'low': 1.5}, 'Mine')")
    expect(viewer.locator(".ls-legend")).to_have_text("Mine1.53")

    notebook.press("Open all")
    with page.expect_download() as download:
        notebook.press("SVG")
    drawing = ElementTree.parse(download.value.path())
    assert {"1×3×64×96", "1×8"} <= {text.text for text in drawing.iter() if text.text}
    style = drawing.find("{*}style").text
    assert ("rgb" in style, "var(" in style, "color(" in style) == (True, False, False)


def test_repeated_blocks_the_minimap_and_the_view_from_afar(show):
    block = '["/b{0}/Neg"] u{0} = Neg(t{0}) ["/b{0}/Sin"] v{0} = Sin(u{0})'
    block += ' ["/b{0}/Abs"] t{1} = Abs(v{0})'
    steps = " ".join(block.format(n, n + 1) for n in range(90))
    notebook = show("%scope deep.onnx", deep=parse(f"g (float[4] t0) => (t90) {{ {steps} }}"))
    viewer = notebook.viewer
    expect(viewer.locator(".ls-box", has_text="2 of 90 alike").first).to_contain_text("b1")
    viewer.locator(".ls-minimap").click(position={"x": 36, "y": 157})
    expect(notebook.box("t90")).to_be_in_viewport()
    notebook.press("Open all")
    notebook.press("Fit")
    expect(viewer.locator("[data-node]")).to_have_count(0)
    inked = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
    assert viewer.locator(".ls-sheet canvas").evaluate(inked)
    viewer.locator(".ls-surface").click()
    expect(viewer.locator(".ls-subject")).to_have_text(re.compile(r"/b4[3-6]/"))


def test_the_inspector_shows_values_and_truncates(show, lab):
    notebook = show("view = %scope cnn.onnx photo.png\nview")
    viewer, received = notebook.viewer, []
    notebook.box("/stem/conv/Conv").click()
    median = notebook.in_kernel("print(f\"{view.trace['stem'].histogram().percentiles[50]:.4g}\")")
    expect(viewer.locator(".ls-percentiles")).to_contain_text(f"50% {median}")
    notebook.wait_for_netron()
    notebook.on_message = received.append

    viewer.get_by_role("tab", name="Feature maps").click()
    viewer.get_by_title("Later maps").click()
    expect(viewer.locator(".ls-tiles button").last).to_have_text("15")
    viewer.locator(".ls-tiles button").last.click()
    expect(viewer.get_by_label("Channel")).to_have_value("15")
    assert picture_in(viewer.get_by_alt_text("Heat map over the photo")).size == (90, 60)

    viewer.get_by_role("tab", name="Values").click()
    viewer.locator(".ls-tensors tr", has_text="w0").click()
    viewer.get_by_label("Slice").fill("5, 1")
    viewer.get_by_label("Slice").press("Enter")
    expected = [f"{number:.4g}" for number in noise(16, 3, 3, 3)[5, 1].ravel()]
    expect(viewer.locator(".ls-cells td")).to_have_text(expected)
    # The activation alone has 393 kB.
    assert 0 < max(map(len, received)) < 100_000

    notebook.press("Truncate here")
    viewer.get_by_label("File").fill("cnn.onnx")
    notebook.press("Save")
    expect(viewer.locator(".ls-finding")).to_contain_text("cnn.onnx exists")
    viewer.get_by_label("File").fill("stem.onnx")
    notebook.press("Save")
    expect(viewer.locator(".ls-actions")).to_contain_text("Saved")
    assert [port.name for port in onnx.load(lab[2] / "stem.onnx").graph.output] == ["stem"]


def test_a_slider_goes_through_a_loops_iterations(show):
    notebook = show("ls.view('loop.onnx', {'count': 6, 'start': [0, 10]})")
    notebook.box("loop/body/increment").click()
    notebook.viewer.get_by_role("tab", name="Values").click()
    expect(notebook.viewer.locator(".ls-cells td")).to_have_text(["6", "16"])
    notebook.viewer.get_by_role("slider", name="Iteration").fill("1")
    expect(notebook.viewer.locator(".ls-cells td")).to_have_text(["2", "12"])
    expect(notebook.viewer.locator('tr[aria-current="true"]')).to_contain_text("[2, 12]")


def test_inputs_change_in_place(show, tmp_path):
    text = """g (float[n,3,h,w] image, float[k] extra) => (y, z) {
        y = GlobalMaxPool(image)  z = Neg(extra) }"""
    notebook = show("view = ls.view('open.onnx')\nview", open=parse(text))
    viewer = notebook.viewer
    notebook.press("Change inputs")
    viewer.get_by_label("k", exact=True).fill("7")
    notebook.page.keyboard.press("Enter")
    expect(notebook.label("7")).to_have_class(has("changed"))
    expect(notebook.label("1×3×1×1")).not_to_have_class(has("changed"))

    # Noise, so that the file is larger than a message may be.
    pixels = np.random.default_rng(0).integers(0, 200, (1500, 3000, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "large.png", compress_level=0)
    viewer.get_by_label("Picture for image").set_input_files(tmp_path / "large.png")
    expect(notebook.label("1×3×320×640")).to_have_class(has("changed"))
    for label, value, shape in (("Height", "400", "1×3×400×640"), ("Batch", "2", "2×3×400×640")):
        viewer.get_by_label(label).fill(value)
        notebook.page.keyboard.press("Enter")
        expect(notebook.label(shape)).to_be_visible()
    for label, value, words in (
        ("Align", "top-left", "top left"),
        ("Scale", "ImageNet", "mean 0.485 0.456 0.406"),
        ("Channel order", "bgr", "BGR · 0–1 minus mean 0.406 0.456 0.485"),
    ):
        viewer.get_by_label(label).select_option(value)
        expect(viewer.locator(".ls-input").first).to_contain_text(words)
    exact = np.asarray(picture_in(viewer.locator(".ls-exact img")))
    assert (exact.shape, (exact[320:] == 114).all()) == ((400, 640, 3), True)
    assert notebook.in_kernel("print(view.trace['extra'].shape)") == "(7,)"

    drop = """async (root, [name, url]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(url), c => c.charCodeAt())], name));
        root.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true })); }"""
    viewer.evaluate(drop, ["notes.txt", base64.b64encode(b"words").decode()])
    expect(viewer.locator(".ls-finding")).to_contain_text("Cannot read notes.txt as a picture")
    PHOTO.save(file := io.BytesIO(), "png")
    viewer.evaluate(drop, ["dropped.png", base64.b64encode(file.getvalue()).decode()])
    expect(viewer.locator(".ls-input").first).to_contain_text("dropped.png 256×128")
    expect(viewer.locator(".ls-finding")).to_have_count(0)


def test_breakpoints_step_and_continue(show):
    notebook = show("model = ls.load('cnn.onnx')\nview = ls.view(model, 'photo.png')\nview")
    viewer, box = notebook.viewer, notebook.box
    box("/stem/Relu").click()
    notebook.press("Breakpoint")
    expect(box("/stem/Relu").locator(".ls-dot")).to_be_visible()
    notebook.press("Run")
    expect(box("/stem/Relu")).to_have_class(has("paused"))
    expect(box("/down/conv/Conv")).to_have_class(has("idle"))
    expect(viewer.locator(".ls-percentiles")).to_contain_text("1% 0")
    notebook.press("Step")
    expect(box("/down/conv/Conv")).to_have_class(has("paused"))
    notebook.in_kernel("view.trace.paused.replace('down', 0)")
    notebook.press("Continue")
    notebook.wait_for("traced")
    assert notebook.in_kernel("print(view.trace['up'].max)") == "0.0"

    notebook.in_kernel("run = model.step('photo.png', at='joined'); next(run)")
    expect(box("/up/Concat")).to_have_class(has("paused"))
    expect(viewer.get_by_role("button", name="Continue")).to_be_disabled()
    notebook.in_kernel("run.close(); view.break_at(); view.run(ls.image('photo.png', scale=1e36))")
    notebook.wait_for("traced")
    viewer.get_by_label("Stop at NaN").check()
    notebook.press("Run")
    expect(box("/stem/conv/Conv")).to_have_class(has("paused"))


def test_results_are_drawn_and_the_usual_preparations_can_be_tried(show, lab):
    photo = Image.new("RGB", (8, 8), (200, 100, 0))
    photo.paste((200, 100, 255), (0, 0, 4, 8))
    photo.save(lab[2] / "blue.png")
    PHOTO.save(lab[2] / "grey.png")
    wants_blue_bytes().save(lab[2] / "blue.onnx")
    source = """display(ls.view('blue.onnx', 'blue.png', labels=['yes', *'abcd']))
ls.load('yolo.onnx').predict('grey.png', labels=['ant', 'bee', '<i>cat'])"""
    notebook = show(source, yolo=giving(**yolov8(16)))
    viewer = notebook.viewer
    expect(viewer.locator(".ls-looks")).to_contain_text("Nothing is confident")
    notebook.press("Try the usual preparations")
    expect(viewer.locator(".ls-ranking button").first).to_have_text("BGR 0–255")
    notebook.press("BGR 0–255")
    expect(viewer.locator(".ls-result tr").first).to_have_text(re.compile(r"^yes0\.9"))
    shown = notebook.page.locator(".jp-RenderedHTML")
    expect(shown).to_contain_text("2 detections. Decoder: YOLOv8/11")
    expect(shown.locator("tr").first).to_have_text("<i>cat0.9020, 10, 100, 90")
    assert picture_in(shown.locator("img")).size == PHOTO.size


def test_core_ml_steps_and_shows_its_values_and_boxes(show, lab):
    ct.utils.save_spec(detector(), str(lab[2] / "sound.mlmodel"))
    notebook = show("%scope sound.mlmodel photo.png")
    expect(notebook.viewer.locator(".ls-result")).to_contain_text("Core ML suppression stage")
    notebook.press("Step")
    expect(notebook.box("model0/image:scaler")).to_have_class(has("paused"))
    notebook.viewer.get_by_role("tab", name="Heat map").click()
    expect(notebook.viewer.get_by_alt_text("Heat map over the photo")).to_be_visible()


def test_a_saved_notebook_has_a_small_picture_that_a_live_page_hides(show, lab):
    source = """view = ls.view('loop.onnx', {'count': 60_000, 'start': [0, 0]})\nview"""
    notebook = show(source)
    still = notebook.page.locator(".jp-RenderedSVG")
    expect(still).to_be_hidden()
    expect(still.locator("img")).to_have_attribute("src", re.compile("traced"))
    notebook.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    saved = (lab[2] / notebook.name).read_text("utf-8")
    picture = "".join(json.loads(saved)["cells"][0]["outputs"][1]["data"]["image/svg+xml"])
    assert ("Add  increment" in picture, len(saved) < 20_000) == (True, True)
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.page.reload()
    expect(still).to_be_visible()


def test_the_widget_works_in_notebook_7(show):
    notebook = show("%scope cnn.onnx photo.png", app="notebook")
    expect(notebook.page.locator("#top-panel-wrapper")).to_be_attached()
    notebook.wait_for_netron()
    notebook.box("/stem/Relu").click()
    expect(notebook.label("1×16×64×96")).to_be_visible()
    expect(notebook.viewer.get_by_role("img", name="Histogram")).to_be_visible()


def test_a_finding_offers_its_repair(show, lab):
    text = 'g (float[n,6] x) => (y) { ["flat"] y = Reshape(x, target) }'
    source = "import numpy\nls.view(ls.check('frozen.onnx', numpy.ones((4, 6), 'f')))"
    notebook = show(source, "failed", frozen=parse(text, target=np.int64([1, 2, 3])))
    notebook.press("Repair")
    expect(notebook.viewer.locator(".ls-finding")).to_contain_text("finds no fault")
    assert plain_run(lab[2] / "frozen.repaired.onnx", {"x": noise(4, 6)})["y"].shape == (4, 2, 3)
