"""The graph as an SVG picture that needs no page: one box a row, in run order."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from layerscope.core.files import PathLike, file_to_write, written_atomically
from layerscope.core.graph import Graph, Node, Value
from layerscope.core.text import count_text, printable, shape_text

if TYPE_CHECKING:
    from layerscope.api.model import Model
    from layerscope.api.trace import Trace

MARGIN, LINE, ROW, BOX_HEIGHT, BOX_WIDTH, WIDTH = 12, 17, 34, 22, 360, 760
LANE, LANES = 9, 12  # Wires that skip rows run left of the boxes.
LEFT = MARGIN + LANE * (LANES + 1)
BOX_CHARACTERS, SHAPE_CHARACTERS, LINE_CHARACTERS = 50, 38, 112
SHOWN_NOTES = 3
STYLE = (
    "text{font:12px sans-serif;fill:#111}.box rect{fill:#dce9f9;stroke:#2f7de1}"
    ".port rect{fill:#f4f4f4;stroke:#111}.group rect{fill:#e9edf2;stroke:#64809f;stroke-width:2}"
    ".failed rect{fill:#d32f2f;stroke:#7f1d1d}.failed .name{fill:#fff}.idle{opacity:.45}"
    "path{fill:none;stroke:#888}.error{fill:#c62828}.title{font-weight:bold}"
)


class Svg(str):
    """The text of an SVG file, which a notebook draws."""

    def saved(self, path: PathLike | None) -> "Svg":
        if path is not None:
            with written_atomically(file_to_write(path)) as file:
                file.write(self.encode())
        return self

    def _repr_svg_(self) -> str:
        return str.__str__(self)

    def __repr__(self) -> str:
        return f"<SVG of {len(self):,} characters>"


@dataclass
class _Row:
    kind: str
    title: str
    reads: Sequence[Value | None]
    writes: Sequence[Value | None]
    nodes: Sequence[Node] = ()


class _Run(NamedTuple):
    """Nodes that follow each other, and the scope that they share."""

    scope: tuple[str, ...]
    nodes: list[Node]


def draw_graph(model: "Model", trace: "Trace | None", most_rows: int | None) -> Svg:
    graph = model.source.graph
    blamed = {finding.node_id for finding in trace.findings} if trace is not None else set()
    rows = [_Row("port", port.name, (), [port]) for port in graph.main.inputs[:most_rows]]
    rows += map(_row_of, _runs(_flowing(graph, blamed), most_rows, blamed))
    rows += [_Row("port", port.name, [port], ()) for port in graph.main.outputs[:most_rows]]
    writers = {value: at for at, row in enumerate(rows) for value in row.writes if value}
    links = {(writers[v], at): v for at, row in enumerate(rows) for v in row.reads if v in writers}
    leaving = {value for (source, reader), value in links.items() if source < reader}

    parts = [
        f'<text x="{MARGIN}" y="{LINE * (at + 1) + 4}" class="{kind}">{_text(line)}</text>'
        for at, (kind, line) in enumerate(_summary(model, trace))
    ]
    top = LINE * (len(parts) + 1) + 4
    parts += _wires(sorted(link for link in links if link[0] < link[1]), top)
    for at, row in enumerate(rows):
        shown = [v for v in row.writes if v in leaving] or [*row.writes[-1:], *row.reads][:1]
        tensors = [trace.of(v) if trace is not None else None for v in shown if v]
        shapes = [tensor.shape_text for tensor in tensors if tensor]
        declared = [shape_text(v.shape) for v in shown if v and v.shape] if not row.nodes else []
        failed = any(node.id in blamed for node in row.nodes)
        idle = trace is not None and trace.state != "tracing" and not (shapes or failed)
        parts.append(
            f'<g class="{"failed" if failed else row.kind}{" idle" * idle}" '
            f'transform="translate({LEFT} {top + at * ROW})">'
            f'<rect width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="{4 if row.nodes else 11}"/>'
            f'<text x="10" y="15" class="name">{_text(row.title, BOX_CHARACTERS)}</text>'
            f'<text x="{BOX_WIDTH + 10}" y="15">'
            f"{_text(', '.join(shapes or declared), SHAPE_CHARACTERS)}</text></g>"
        )
    size = f'width="{WIDTH}" height="{top + len(rows) * ROW}"'
    return Svg(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="layerscope-picture" {size}>'
        f"<style>{_scoped(STYLE)}</style>"
        f'<rect {size} fill="#fff"/>{"".join(parts)}</svg>'
    )


def _scoped(style: str) -> str:
    """An exported notebook puts the picture inline, where its rules would reach the whole page."""
    return "".join(f".layerscope-picture {rule}}}" for rule in style.split("}") if rule)


def _text(text: str, most: int = LINE_CHARACTERS) -> str:
    text = printable(text)
    return escape(text if len(text) <= most else f"{text[: most // 3]}…{text[-2 * most // 3 :]}")


def _summary(model: "Model", trace: "Trace | None") -> Iterator[tuple[str, str]]:
    state = f", {trace.state}" if trace is not None else ""
    yield "title", f"{model.name}: {count_text(len(model.source.graph.nodes), 'node')}{state}"
    if trace is not None:
        notes = [("input", repr(item)) for item in trace.inputs.values()][:SHOWN_NOTES]
        notes += [("error", finding.message) for finding in trace.findings[:SHOWN_NOTES]]
        for kind, note in notes:
            yield from ((kind, line) for line in textwrap.wrap(note, LINE_CHARACTERS, max_lines=4))


def _flowing(graph: Graph, blamed: set[str | None]) -> list[Node]:
    """The nodes that the inputs' values reach, each after those in its subgraphs."""
    reached, nodes = {value for value in graph.values if value.role in ("input", "missing")}, []
    for node in _in_run_order(graph.main.nodes):
        reads_values = node.op not in ("Shape", "shape", "getShape")
        if node.id in blamed or (reads_values and not reached.isdisjoint(node.needs())):
            reached.update(filter(None, node.writes))
            nodes.append(node)
    return nodes


def _in_run_order(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        for body in node.bodies:
            yield from _in_run_order(body.nodes)
        if not node.is_call:
            yield node


def _runs(nodes: list[Node], most: int | None, blamed: set[str | None]) -> list[_Run]:
    """The deepest scopes that fit. A node that failed keeps a box of its own."""
    if most is None or len(nodes) <= most:
        return [_Run((), [node]) for node in nodes]
    paths = {
        node: (
            *(body.owner.name for body in [*node.body.lineage()][::-1] if body.owner),
            *node.scope,
        )
        for node in nodes
    }
    for depth in range(max(map(len, paths.values())), -1, -1):
        grouped = groupby(nodes, lambda n: (paths[n][:depth], n.id in blamed and n.id))  # noqa: B023
        runs = [_Run(scope, list(members)) for (scope, _), members in grouped]
        if most // 4 <= len(runs) <= most:
            return runs
    size = -(-len(nodes) // max(most, 1))
    chunks = groupby(enumerate(nodes), lambda pair: (pair[0] // size, pair[1].id in blamed))
    return [_Run((), [node for _, node in members]) for _, members in chunks]


def _row_of(run: _Run) -> _Row:
    first, last = run.nodes[0], run.nodes[-1]
    reads = [value for node in run.nodes for value in (*node.reads, *_results(node))]
    writes = [value for node in run.nodes for value in node.writes]
    if first is last:
        return _Row("box", f"{first.op}  {first.name}", reads, writes, run.nodes)
    name = "/".join(run.scope) or f"{first.name[-16:]} … {last.name[-16:]}"
    return _Row("group", f"{name}  ({len(run.nodes):,} nodes)", reads, writes, run.nodes)


def _results(node: Node) -> list[Value]:
    return [value for body in node.bodies for value in body.outputs]


def _wires(links: list[tuple[int, int]], top: int) -> Iterator[str]:
    busy_until = [0] * LANES
    for source, reader in links:
        start, end = (top + row * ROW for row in (source, reader))
        if reader == source + 1:
            yield f'<path d="M{LEFT + 40} {start + BOX_HEIGHT}V{end}m-3 -4l3 4l3 -4"/>'
            continue
        lane = next((at for at, until in enumerate(busy_until) if until <= source), LANES - 1)
        busy_until[lane], x = max(reader, busy_until[lane]), LEFT - LANE * (lane + 1.5)
        yield f'<path d="M{LEFT} {start + 15}H{x:g}V{end + 7}H{LEFT}m-4 -3l4 3l-4 3"/>'
