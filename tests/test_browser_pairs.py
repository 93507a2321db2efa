"""Comparisons and diffs in a real browser."""

import re

import numpy as np
import onnx
from builders import small_cnn
from playwright.sync_api import expect
from test_browser_debugger import has, picture_in


def in_side(notebook, role, node_id):
    return notebook.viewer.locator(f'[data-side="{role}"] [data-node="{node_id}"]').first


def test_a_comparison_links_its_graphs_and_pictures_the_difference(show):
    other = small_cnn()
    for node in other.graph.node:
        node.name = node.name.replace("/", "_")
    other.graph.node[4].attribute.append(onnx.helper.make_attribute("mode", "linear"))
    notebook = show("%scope compare cnn.onnx other.onnx photo.png", other=other)
    viewer = notebook.viewer
    expect(viewer.locator(".ls-finding")).to_contain_text("has mode linear")
    expect(in_side(notebook, "reference", "/up/Resize")).to_have_class(has("selected"))
    expect(in_side(notebook, "candidate", "_up_Resize")).to_have_class(has("coloured"))
    facts, gap = viewer.locator(".ls-pair-facts"), viewer.get_by_alt_text("The difference")
    expect(facts).to_contain_text("uperror")
    assert np.asarray(picture_in(gap)).std() > 10
    in_side(notebook, "reference", "/down/Relu").click()
    expect(in_side(notebook, "candidate", "_down_Relu")).to_have_class(has("selected"))
    expect(facts).to_contain_text("lowerror 0added 0")
    expect(viewer.locator("figcaption").last).to_have_text("difference0 to 0")
    plot = viewer.locator(".ls-plot")
    plot.click(position={"x": plot.bounding_box()["width"] - 20, "y": 40})
    expect(facts).to_contain_text("logits")
    plot.press("ArrowLeft")
    expect(in_side(notebook, "reference", "/head/Reshape")).to_have_class(has("selected"))
    notebook.press("Next worst")
    expect(facts).to_contain_text("uperror")
    viewer.get_by_label("Colour by").select_option("added")
    expect(viewer.locator(".ls-legend").first).to_contain_text("Error added")
    expect(notebook.page.get_by_role("columnheader", name="SNR dB")).to_be_hidden()


def test_a_diff_marks_what_changed(show):
    other = small_cnn()
    other.graph.node[1].op_type, other.graph.node[1].name = "Elu", "<b>bold</b>"
    other.graph.node[2].attribute[0].ints[0] = 0
    notebook = show('ls.view(ls.diff("cnn.onnx", "edited.onnx"))', "structure", edited=other)
    findings = notebook.viewer.locator(".ls-finding")
    expect(findings).to_have_text([re.compile("<b>bold</b> is in the place"), re.compile("pads")])
    expect(in_side(notebook, "before", "/stem/Relu")).to_have_class(has("removed"))
    expect(in_side(notebook, "after", "<b>bold</b>")).to_have_class(has("added"))
    findings.last.click()
    for role in ("before", "after"):
        expect(in_side(notebook, role, "/down/conv/Conv")).to_have_class(has("altered"))
        expect(in_side(notebook, role, "/down/conv/Conv")).to_have_class(has("selected"))
