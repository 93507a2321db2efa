"""Promises about the package as a whole."""

import ast
import re
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.jupyter.pairs import PAIR_HANDLERS
from layerscope.jupyter.requests import HANDLERS, PRESENCE

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "kernel_helpers" / "layerscope"
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "jupyter"},
    {"commands"},
    {"api"},
    {"analyses"},
    {"formats"},
    {"inputs", "runtime"},
    {"core"},
]


def test_public_names():
    functions = {"check", "find_view", "image", "letterbox", "load", "view"}
    functions |= {"assert_snapshot", "compare", "diff", "snapshot", "sweep"}
    classes = {"Comparison", "Finding", "Model", "Node", "Prediction", "Tensor", "Trace", "View"}
    errors = {"LayerscopeError", "ModelError", "UsageError"}
    assert {getattr(ls, name).__name__ for name in ls.__all__} == functions | classes | errors
    assert f'"version": "{ls.__version__}"' in (ROOT / "package.json").read_text()


@pytest.mark.parametrize("layer", range(len(LAYERS)))
def test_imports_point_downwards(layer):
    below = set().union(*LAYERS[layer + 1 :])
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        assert any(own in names for names in LAYERS)
        for node in ast.walk(ast.parse(file.read_text())) if own in LAYERS[layer] else ():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                top, *inner = name.split(".")
                assert top != "layerscope" or not inner or inner[0] in below | {own}, (file, name)
                assert own == "jupyter" or top not in (
                    "IPython",
                    "anywidget",
                    "comm",
                    "traitlets",
                ), file


def test_only_the_pages_faces_import_jupyter_and_the_graph_imports_no_view():
    source = ROOT / "extension/src"
    for file in source.rglob("*.ts"):
        own, text = file.relative_to(source).parts[0], file.read_text()
        for name in re.findall(r'from "(.*)";', text):
            assert name.startswith(".") or own in ("widget.ts", "plugin.ts", "lab"), (file, name)
            assert own != "graph" or name.startswith("./") or name == "../protocol", (file, name)
            assert own in ("plugin.ts", "lab") or "lab/" not in name, (file, name)


def test_both_sides_of_the_protocol_list_the_same_requests():
    source = (ROOT / "extension/src/protocol.ts").read_text()
    listed = re.search(r"interface Requests \{(.*?)\n\}", source, re.DOTALL)[1]
    assert set(re.findall(r'^  "?([\w-]+)"?:', listed, re.M)) == {
        *HANDLERS,
        *PAIR_HANDLERS,
        *PRESENCE,
    }


def test_the_docs_list_every_finding_code():
    source = "".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    starts = r"Finding\(|UnreadableError\(|_at\(\s*[\w.\[\]]+,|blaming\(nodes,"
    starts += r"|Why\(|Relation\(|change_at\(|told\("
    starts += r"|code(?:, outcome)? = |return (?=.input-)"
    codes = set(re.findall(rf'(?:{starts})\s*"([a-z-]+)"', source))
    assert len(codes) > 20
    assert codes <= set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/findings.md").read_text()))
