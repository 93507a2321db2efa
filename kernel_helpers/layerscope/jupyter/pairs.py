"""The kernel's side of two graphs beside each other: a comparison or a diff."""

from collections.abc import Sequence
from functools import partial
from math import isfinite
from typing import Any

from layerscope.analyses.comparison.rows import Row
from layerscope.analyses.comparison.side import Side
from layerscope.analyses.diff.outline import Part
from layerscope.analyses.pictures import planes
from layerscope.analyses.pictures.paint import data_url
from layerscope.api.comparison import Comparison
from layerscope.api.diff import ModelDiff
from layerscope.api.trace import Trace
from layerscope.api.tracer import Tracer
from layerscope.core.errors import UsageError
from layerscope.core.graph import Value
from layerscope.core.text import number_text, share_text
from layerscope.jupyter import protocol
from layerscope.jupyter.inspecting import LARGEST_TILE
from layerscope.jupyter.protocol import Json, Request
from layerscope.jupyter.requests import answer
from layerscope.jupyter.session import Send, Session

Subject = Comparison | ModelDiff


class PairSession:
    """Each graph has an ordinary session. A message says which `side` it is for, if any."""

    def __init__(self, subject: Subject, page: Send) -> None:
        self.subject = subject
        if isinstance(subject, Comparison):
            # torch shows only what passes between modules. Its export has the other shapes.
            traces = (subject.reference, subject.candidate)
            own = (
                Tracer(Trace(t.model, t.prepared), ()).run() if t.runtime == "torch" else t
                for t in traces
            )
            self.sessions = list(map(Session, own))
        else:
            self.sessions = [Session(subject.before), Session(subject.after)]
        self._page = page
        self._pages = [partial(self._send, side) for side in range(2)]

    def _send(self, side: int, message: Json, buffers: Sequence[bytes]) -> None:
        self._page(message | {"side": side}, buffers)

    def receive(self, message: Any, buffers: Sequence[Any]) -> None:
        side = message.get("side") if isinstance(message, dict) else None
        if side in (0, 1):
            answer(lambda: self.sessions[int(side)], self._pages[int(side)], message, buffers)
        else:
            answer(lambda: self.subject, self._page, message, buffers, PAIR_HANDLERS)

    def close(self) -> None:
        for session in self.sessions:
            session.close()


def _places(side: Side, values: Sequence[Value]) -> list[list[str]]:
    """For each: its writer or itself, then the nodes that lead to it from the pairs before."""
    paired = set(values)
    return [[node.id for node in reversed(side.between(v, paired))] or [v.id] for v in values]


def _row(row: Row, places: Sequence[list[str]]) -> Json:
    channel = f"{row.worst_channel}: {share_text(row.channel_error)}"
    facts = {
        "error": share_text(row.relative),
        "added": share_text(row.added),
        "max abs": number_text(row.absolute),
        "SNR": f"{row.snr:.1f} dB",
        "cosine": f"{row.cosine:.5f}",
        "worst channel": "" if row.worst_channel is None else channel,
        "paired by": row.paired_by,
    }
    return {
        "places": places,
        "name": row.candidate,
        "close": row.close,
        "error": row.relative if isfinite(row.relative) else None,
        "added": row.added if isfinite(row.added) else None,
        "facts": [pair for pair in facts.items() if pair[1]],
    }


def _id(part: Part) -> str:
    return part.id.removesuffix("#output")


def pairing(subject: Subject, _: Request) -> Json:
    shown = subject.findings[: protocol.FINDINGS]
    content: Json = {"title": subject.title, "findings": [f.to_json() for f in shown]}
    if isinstance(subject, Comparison):
        sides = ("reference", "candidate")
        overlays = {
            measure: [protocol.overlay(subject.overlay(measure, side)) for side in sides]
            for measure in ("relative", "added")
        }
        ours = _places(subject.sides[0], [row.pair.reference for row in subject.rows])
        theirs = _places(subject.sides[1], [row.pair.candidate for row in subject.rows])
        both = list(zip(ours, theirs, strict=True))
        rows = list(map(_row, subject.rows, both))
        links = [(a[0], b[0]) for a, b in both]
        links += [(own, b[0]) for a, b in both for own in a[1:]]
        links += [(a[0], own) for a, b in both for own in b[1:]]
        errors = {"rows": rows, "overlays": overlays, "tolerance": subject.tolerance}
        return content | {"roles": sides, "links": links, "errors": errors}
    changes = [
        {
            "places": [list(map(_id, change.before)), list(map(_id, change.after))],
            "matters": change.finding.severity != "info",
        }
        for change in subject.changes
    ]
    links = [pair for pair in subject.pairs if not pair[0].endswith("#output")]
    return content | {"roles": ["before", "after"], "links": links, "changes": changes}


def difference(subject: Subject, request: Request) -> Json:
    """One map of each tensor, and of their difference. By default, the one that differs most."""
    if not isinstance(subject, Comparison):
        raise UsageError("A diff has no values. Compare the models for those.")
    row = subject.rows[request.number("row", len(subject.rows) - 1)]
    stacks = [tensor.planes() for tensor in subject.tensors(row)]
    at, side = stacks[2].strongest(), request.number("side", LARGEST_TILE, 1)
    if request.options.get("map") is not None:
        at = request.number("map", len(stacks[2]) - 1)
    maps = [stack[at] for stack in stacks]
    return {
        "map": at,
        "total": len(stacks[2]),
        "size": planes.tile_size(stacks[2], side),
        "pictures": [
            [
                f"{number_text(own.min().item())} to {number_text(own.max().item())}",
                data_url(planes.tile(own, side)),
            ]
            for own in maps
        ],
    }


PAIR_HANDLERS = {"pairing": pairing, "difference": difference}
