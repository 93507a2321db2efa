"""The side panel, and models opened from the file browser."""

import re

from coreml_builders import two_layers
from playwright.sync_api import expect


def row(notebook, node_id):
    return notebook.panel.locator(f'[data-node="{node_id}"]')


def from_palette(notebook, label):
    notebook.command("apputils:activate-command-palette")
    notebook.page.locator(".lm-CommandPalette-input").fill(label)
    notebook.page.locator(".lm-CommandPalette-item", has_text=label).click()


def kernel_count(notebook):
    return notebook.page.evaluate("""async () => {
        await jupyterapp.serviceManager.kernels.refreshRunning();
        return [...jupyterapp.serviceManager.kernels.running()].length; }""")


def test_the_panel_shares_the_widgets_model_and_selection(show):
    notebook = show("%scope cnn.onnx photo.png --size 8x13", "failed")
    panel = notebook.panel
    from_palette(notebook, "Show the layerscope Panel")
    expect(panel.locator(".ls-finding")).to_contain_text("Concat /up/Concat gets")
    expect(row(notebook, "/up/Concat").get_by_title("Fails")).to_be_visible()
    expect(row(notebook, "/down/Relu").locator('[data-shape="1×16×7×4"]')).to_be_visible()

    row(notebook, "/down/conv/Conv").click()
    notebook.page.keyboard.press("ArrowDown")
    expect(notebook.box("/down/Relu")).to_have_class(re.compile("ls-selected"))
    expect(panel.get_by_role("img", name="Histogram")).to_be_visible()
    assert notebook.in_kernel("print(_.selected.name)") == "/down/Relu"
    notebook.in_kernel("_.select('/stem/Relu')")
    expect(row(notebook, "/stem/Relu")).to_have_attribute("aria-selected", "true")
    notebook.box("/stem/conv/Conv").click()
    expect(row(notebook, "/stem/conv/Conv")).to_have_attribute("aria-selected", "true")

    panel.get_by_label("Search").fill("7x4")
    expect(panel.get_by_role("treeitem")).to_have_count(2)
    row(notebook, "/down/Relu").click()
    panel.get_by_role("button", name="Insert cell").click()
    cell = notebook.page.locator(".jp-Cell").nth(1)
    expect(cell).to_contain_text("ls.find_view('cnn.onnx').trace['low']")
    notebook.run(1)
    expect(cell.locator(".jp-OutputArea")).to_contain_text("1×16×7×4")

    panel.get_by_role("button", name="Open viewer").click()
    tab = notebook.page.locator(".ls-tab .layerscope")
    expect(tab.locator(".ls-selected[data-node]")).to_have_attribute("data-node", "/down/Relu")
    expect(tab.locator(".ls-netron")).to_have_attribute("data-netron", "ready")


def test_the_panel_follows_the_notebook_through_a_reload_and_a_restart(show):
    notebook = show("counting = ls.load('loop.onnx')\nnet = ls.load('cnn.onnx')", state=None)
    panel, page = notebook.panel, notebook.page
    notebook.command("layerscope:show-panel")
    expect(panel.get_by_label("Model").locator("option")).to_have_text(
        ["net: cnn.onnx", "counting: loop.onnx"]
    )
    panel.get_by_role("button", name="Trace", exact=True).click()
    expect(row(notebook, "image")).to_contain_text("1×3×224×224")
    notebook.in_kernel("kept = net.trace('photo.png')")
    expect(row(notebook, "image")).to_contain_text("1×3×64×96")

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    with page.expect_response(lambda response: "api/workspaces" in response.url):
        notebook.command("notebook:create-new", kernelName="python3")
    expect(panel).to_contain_text("No model is loaded in this notebook")
    expect(panel.get_by_role("button", name="Insert a %scope cell")).to_be_visible()
    with page.expect_response(lambda response: "api/workspaces" in response.url):
        notebook.command("docmanager:open", path=notebook.name)
    expect(row(notebook, "image")).to_be_visible()

    page.reload()
    expect(row(notebook, "image")).to_contain_text("1×3×64×96")
    notebook.wait_for_kernel()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(panel).to_contain_text("No model is loaded")
    notebook.wait_for_kernel()
    notebook.run(0)
    expect(panel.get_by_role("status")).to_have_text("not traced")


def test_files_open_on_kernels_of_their_own_and_are_never_fetched_or_written(show, lab):
    two_layers().save(str(lab[2] / "whole.mlpackage"))
    (lab[2] / "page.onnx").write_text("<html></html>")
    before, asked = (lab[2] / "cnn.onnx").read_bytes(), []
    notebook = show("", state=None)
    page, files = notebook.page, notebook.page.locator(".jp-DirListing-item")
    tab = page.locator(".ls-tab:visible")
    page.on("request", lambda r: "cnn.onnx" in r.url and asked.append((r.method, r.url)))
    files.filter(has_text="cnn.onnx").dblclick()
    expect(tab.locator(".layerscope")).to_have_attribute("data-state", "traced")
    assert kernel_count(notebook) == 2
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    assert (lab[2] / "cnn.onnx").read_bytes() == before
    assert asked
    assert not any(method == "PUT" or "content=1" in url for method, url in asked)
    notebook.command("application:close")
    page.wait_for_function("[...jupyterapp.serviceManager.sessions.running()].length === 1")

    files.filter(has_text="page.onnx").dblclick()
    expect(tab).to_contain_text("Cannot draw the model")
    files.filter(has_text="whole.mlpackage").click(button="right")
    with page.expect_response(lambda response: "api/workspaces" in response.url):
        page.get_by_role("menuitem", name="Open Model in layerscope").click()
    expect(tab.locator('.ls-diagram [data-shape="2×5"]')).to_be_visible()
    page.reload()
    expect(page.locator('.ls-tab .ls-diagram [data-shape="2×5"]')).to_be_attached()
    assert kernel_count(notebook) == 3
