"""The kernel's side of the protocol, without a page."""

import json

import onnx
import pytest
from builders import FOREVER, counting_loop, noise, small_cnn

import layerscope as ls
from layerscope.jupyter.requests import answer
from layerscope.jupyter.session import Session


class Page:
    def __init__(self, subject):
        self.received = []
        self.session = Session(subject)

    def receive(self, message, buffers):
        self.received.append(
            json.loads(json.dumps(message, allow_nan=False)) | {"buffers": buffers}
        )

    def ask(self, kind, target="", data=b"", **options):
        request = {"id": "r", "type": kind, "target": target, "options": options}
        answer(lambda: self.session, self.receive, request, [data])
        return [message for message in self.received if "reply" in message][-1]

    def shapes(self):
        """What a page that applied every event would show."""
        values, shapes = self.ask("structure")["result"]["values"], {}
        for event in (message for message in self.received if message.get("event") == "run"):
            shapes = {} if "inputs" in event else shapes
            shapes |= {values[t["value"]]["id"]: t["shape"] for t in event["tensors"]}
        return shapes


def sized(side):
    return {"image": noise(1, 3, side, side)}


def test_a_page_that_opens_at_any_moment_ends_with_every_shape():
    for _ in range(10):
        page = Page(ls.load(small_cnn()))
        page.session.start(sized(64))
        page.ask("watch")
        page.session.wait()
        assert page.shapes() == {name: t.shape_text for name, t in page.session.trace.items()}
        assert [m["run"]["state"] for m in page.received if "run" in m][-1] == "traced"


def test_a_view_follows_its_model_but_not_other_views_and_a_view_of_a_trace_stays():
    model = ls.load(small_cnn())
    pages = following, other, pinned = Page(model), Page(model), Page(model.trace(sized(4)))
    for page in pages:
        page.ask("watch")
    model.trace(sized(8))
    other.session.start(sized(12))
    other.session.wait()
    model.truncate("flat")  # It traces for its own use.
    assert [page.shapes()["low"] for page in (following, other, pinned)] == [
        "1×16×4×4",
        "1×16×6×6",
        "1×16×2×2",
    ]


def test_netron_gets_the_model_without_weights_and_each_weight_on_request(cnn_path):
    page = Page(ls.load(cnn_path))
    [content] = page.ask("netron-model")["buffers"]
    weight = onnx.ModelProto.FromString(content).graph.initializer[1]
    assert (weight.name, weight.raw_data) == ("w1", b"")
    [data] = page.ask("netron-weight", weight.external_data[0].value)["buffers"]
    assert data == small_cnn().graph.initializer[1].raw_data
    assert b"view.View" in page.ask("netron-file", "view.js")["buffers"][0]


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("netron-file", "../onnx/version.py"),
        ("netron-file", "server.py"),
        ("netron-file", __file__),
        ("netron-weight", "cnn.onnx"),
        ("inspect", "nothing of that name"),
        ("close", ""),
        (["structure"], ""),
    ],
)
def test_anything_else_gets_an_error_as_its_reply(cnn_path, kind, target):
    reply = Page(ls.load(cnn_path)).ask(kind, target)
    assert reply["error"]
    assert not reply["buffers"]


def test_a_run_stops_when_its_last_page_is_gone():
    page = Page(ls.load(counting_loop()))
    page.session.start(FOREVER)
    for request in ("watch", "watch", "leave"):
        page.ask(request)
    assert not page.session.trace.stop_wanted
    page.ask("leave")
    page.session.wait()
    assert page.session.trace.state == "stopped"


@pytest.mark.parametrize(
    ("kind", "target", "options"),
    [
        ("feature-maps", "low", {"count": 10**6, "side": 8}),
        ("feature-maps", "low", {"count": 1, "side": 10**6}),
        ("values", "low", {"rows": 10**6, "columns": 1}),
        ("values", "low", {"rows": 1, "columns": 1, "index": "exit()"}),
        ("histogram", "low", {"bins": "many"}),
        ("upload", "", {"offset": 5}),
        ("change-size", "height", {"size": 10**9}),
        ("change-picture", "image", {"order": "bgr"}),
        ("toggle-breakpoint", "w0", {}),
    ],
)
def test_a_request_past_its_limits_is_refused_and_changes_nothing(kind, target, options):
    page = Page(ls.load(small_cnn()))
    page.session.start(None)
    page.session.wait()
    before = page.session.trace
    assert "Error" not in page.ask(kind, target, **options)["error"]
    assert page.session.trace is before


def test_a_paused_run_ends_with_its_last_page():
    page = Page(ls.load(small_cnn()))
    for request in ("watch", "step"):
        page.ask(request)
    page.session.wait()
    assert page.session.trace.paused.node.name == "/stem/conv/Conv"
    page.ask("leave")
    page.session.wait()
    assert page.session.trace.state == "stopped"
