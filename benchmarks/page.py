"""How soon the graph is painted beside Netron's own page, and how the viewer then responds.

Each round has a new kernel and a new page. `%load_ext layerscope` has run in an earlier cell.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import netron
import onnx
from made_up import SIZES, blocks, folder_for
from measuring import table
from models import model_path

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
# Until the frame that shows the answer; with `until`, one that has come from the kernel.
RESPONSE = """async ([selector, text, until]) => {
    const all = [...document.querySelectorAll(selector)];
    const element = all.find(e => e.textContent === text) ?? all.at(-1);
    const start = performance.now();
    if (element.matches("input")) {
        element.value = text;
        element.dispatchEvent(new Event("input"));
    } else {
        const { x, y, width, height } = element.getBoundingClientRect();
        const at = { bubbles: true, pointerId: 1, clientX: x + width / 2, clientY: y + height / 2 };
        for (const type of ["pointerdown", "pointerup", "click"])
            element.dispatchEvent(new PointerEvent(type, at));
    }
    while (until && !document.querySelector(until)) await new Promise(requestAnimationFrame);
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
LOOKED = '.layerscope .ls-look[aria-busy="false"]'
# Each is a selector, the text to find or type, and what to wait for. Nameless ones only prepare.
ACTIONS = [
    ("Search", ".layerscope .ls-search input", "add"),
    ("", ".layerscope .ls-search input", ""),
    ("Open a group", '.layerscope .ls-diagram [aria-expanded="false"]', ""),
    ("Open all", ".ls-toolbar button", "Open all"),
    ("", ".ls-toolbar button", "Inputs"),
    ("Click", ".layerscope .ls-diagram .ls-box[data-node]:not([aria-expanded])", ""),
    ("Feature maps", '.layerscope [role="tab"]', "Feature maps", LOOKED),
    ("Panel: search", "#layerscope-panel .ls-search input", "conv"),
    ("Panel: click", "#layerscope-panel .ls-row", ""),
    ("", "#layerscope-panel .ls-search input", ""),
]
PAN = """async () => {
    const surface = document.querySelector(".ls-surface"), times = [];
    surface.focus();
    for (let frame = 0; frame <= 180; frame++) {
        times.push(await new Promise(requestAnimationFrame));
        surface.dispatchEvent(new WheelEvent("wheel", { deltaY: frame < 90 ? 12 : -12 }));
    }
    return 180_000 / (times.at(-1) - times[0]);
}"""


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


def responses(notebook: Notebook) -> dict:
    page, found = notebook.page, {}
    page.wait_for_selector('.layerscope[data-state="traced"]', timeout=300_000)
    notebook.command("layerscope:show-panel")
    page.wait_for_timeout(4000)  # for the embedded Netron
    page.evaluate(RESPONSE, [".ls-toolbar button", "Close all"])
    for name, *action in ACTIONS:
        page.wait_for_timeout(700)
        if page.locator(action[0]).count():
            found[name] = round(page.evaluate(RESPONSE, action))
        else:
            found[name] = ""
    rates = []
    for presses in (["Inputs"], ["−"] * 4, ["Fit"]):
        for text in presses:
            page.evaluate(RESPONSE, [".ls-toolbar button", text])
        page.wait_for_timeout(1000)
        rates.append(page.evaluate(PAN))
    del found[""]
    return found | {"Panning, frames/s": round(min(rates))}


def page(cases, rounds):
    """Netron is spared the made-up graphs."""
    peered = {case.model: model_path(case.model) for case in cases}
    with (
        tempfile.TemporaryDirectory() as root,
        tempfile.TemporaryDirectory() as home,
        jupyter_lab(Path(root), Path(home)) as url_of,
        chromium() as browser,
    ):
        models = dict(peered)
        if len(peered) > 1:
            models |= {size: folder_for(size) / "a.onnx" for size in SIZES}
            models["50,000 nodes"] = Path(root, "long.onnx")
            onnx.save(blocks(50_000, 4, 2), models["50,000 nodes"])
        painting, responding = [], []
        for name, model in models.items():
            ours, theirs = [], []
            for turn in range(min(rounds, 3) if name in peered else 1):
                cells = ["%load_ext layerscope", f"%scope '{model}'"]
                notebook = Notebook(browser, url_of, Path(root), cells)
                notebook.run(0)
                notebook.page.wait_for_timeout(3000)
                ours.append(notebook.page.evaluate(RUN_CELL) / 1000)
                responding += [] if turn else [{"Model": name} | responses(notebook)]
                notebook.close()
                theirs += [netrons_seconds(browser, model)] if name in peered else []
            painted = statistics.median(ours)
            ratio = statistics.median(theirs) / painted if theirs else ""
            painting.append({"Model": name, "Painted, s": painted, "Netron over ours": ratio})
    table("The page beside Netron's own", painting)
    table("Responses, in ms", responding)
