"""How soon the graph is painted beside Netron's own page, and how the viewer then responds.

    python benchmarks/page_speed.py MODEL.onnx [...] [--rounds 3]

A MODEL that is a number stands for a made-up graph of so many nodes, which Netron is spared.
Each round has a new kernel and a new page. `%load_ext layerscope` has run in an earlier cell.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import netron
import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lab import Notebook, chromium, is_local, jupyter_lab

NETRON_PATIENCE = 60  # seconds
# Resolves in the frame after the one in which the selector first matches.
PAINTED = """selector => new Promise(done => {
    const look = () => document.querySelector(selector)
        ? requestAnimationFrame(() => done(performance.now())) : requestAnimationFrame(look);
    look();
})"""
RUN_CELL = f"""async () => {{
    jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
    const start = performance.now();
    void jupyterapp.commands.execute("notebook:run-cell");
    return await ({PAINTED})(".layerscope [data-node], .ls-sheet canvas:not([hidden])") - start;
}}"""
# Netron replaces `eval`, so this goes in before it starts, and answers through the title.
WATCH_NETRON = f"({PAINTED})('body.default .graph-node').then(t => document.title = 'at ' + t)"
RESPONSE = """async ([selector, text]) => {
    const all = [...document.querySelectorAll(selector)];
    const element = all.find(e => e.textContent === text) ?? all[0];
    const start = performance.now();
    if (element.matches("input")) {
        element.value = text;
        element.dispatchEvent(new Event("input"));
    } else element.click();
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
PAN = """async () => {
    const surface = document.querySelector(".ls-surface"), times = [];
    surface.focus();
    for (let frame = 0; frame <= 180; frame++) {
        times.push(await new Promise(requestAnimationFrame));
        surface.dispatchEvent(new WheelEvent("wheel", { deltaY: frame < 90 ? 12 : -12 }));
    }
    return 180_000 / (times.at(-1) - times[0]);
}"""


def made_up_graph(nodes: int, path: Path) -> None:
    """Residual blocks of ten nodes, fifty blocks to a stage."""
    steps = []
    for at in range(nodes):
        name = f"/stage{at // 500}/block{at // 10}/n{at}"
        op, reads = ("Add", [f"t{at}", f"t{at - 9}"]) if at % 10 == 9 else ("Tanh", [f"t{at}"])
        steps.append(onnx.helper.make_node(op, reads, [f"t{at + 1}"], name))
    ends = ([onnx.helper.make_tensor_value_info(f"t{n}", 1, [1, 8])] for n in (0, nodes))
    graph = onnx.helper.make_graph(steps, "made up", *ends)
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model(graph, ir_version=9, opset_imports=opsets), path)


def netrons_seconds(browser, model: Path) -> float:
    address = netron.start(str(model), address=("127.0.0.1", 0), browse=False)
    context = browser.new_context(viewport={"width": 1500, "height": 1050})
    try:
        context.route(lambda url: not is_local(url), lambda route: route.abort())
        context.add_init_script(WATCH_NETRON)
        url, page = "http://{}:{}".format(*address), context.new_page()
        context.add_cookies([{"name": "consent", "value": "1", "url": url}])  # Else it asks.
        page.goto(url)
        deadline = time.monotonic() + NETRON_PATIENCE
        while not (title := page.title()).startswith("at "):
            if time.monotonic() > deadline:
                sys.exit(f"Netron did not draw {model.name}: {page.inner_text('#message')}")
            page.wait_for_timeout(200)
        return float(title[3:]) / 1000
    finally:
        context.close()
        netron.stop(address)


def responses(notebook: Notebook) -> str:
    page, toolbar = notebook.page, ".ls-toolbar button"
    page.wait_for_selector('.layerscope[data-state="traced"]', timeout=300_000)
    page.wait_for_timeout(4000)  # for the embedded Netron
    search = page.evaluate(RESPONSE, [".ls-search input", "add"])
    page.evaluate(RESPONSE, [".ls-search input", ""])
    opening = page.evaluate(RESPONSE, [toolbar, "Open all"])
    rates = []
    for presses in (["Inputs"], ["−"] * 4, ["Fit"]):
        for text in presses:
            page.evaluate(RESPONSE, [toolbar, text])
        page.wait_for_timeout(1000)
        rates.append(f"{page.evaluate(PAN):.0f}")
    return (
        f"search {search:.0f} ms, open all {opening:.0f} ms, fps near, mid, far {', '.join(rates)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as root,
        tempfile.TemporaryDirectory() as home,
        jupyter_lab(Path(root), Path(home)) as url_of,
        chromium() as browser,
    ):
        for given in args.models:
            model = Path(root, f"{given}.onnx") if given.isdigit() else Path(given).resolve()
            if given.isdigit():
                made_up_graph(int(given), model)
            ours, theirs, report = [], [], ""
            for _ in range(args.rounds):
                cells = ["%load_ext layerscope", f"%scope '{model}'"]
                notebook = Notebook(browser, url_of, Path(root), cells)
                notebook.run(0)
                notebook.page.wait_for_timeout(3000)
                ours.append(notebook.page.evaluate(RUN_CELL) / 1000)
                report = report or responses(notebook)
                notebook.close()
                theirs += [] if given.isdigit() else [netrons_seconds(browser, model)]
            painted = statistics.median(ours)
            peer = statistics.median(theirs) if theirs else 0
            beside = f", Netron {peer:.2f} s: {peer / painted:.1f} x" if theirs else ""
            print(f"{model.name}: painted in {painted:.2f} s{beside}; {report}", flush=True)


if __name__ == "__main__":
    main()
