"""A decoded prediction as people read it: bars, or a list beside the photo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from PIL import Image

from layerscope.analyses.pictures.paint import colour_of, data_url
from layerscope.core.decoded import Class, Decoded, Detection
from layerscope.core.text import count_text, printable

SHOWN_ROWS = 12
BAR_CHARACTERS = 20
HINT = (
    "Nothing is confident, and the picture's preparation was assumed. "
    "Try the usual ones: model.try_preparations(picture), or --try-preparations."
)


@dataclass(frozen=True)
class Reading:
    decoded: Decoded
    draw: Callable[[], Image.Image] | None
    doubtful: bool

    @property
    def rows(self) -> Sequence[Detection | Class]:
        return self.decoded.ranked[:SHOWN_ROWS]

    @property
    def title(self) -> str:
        decoded = self.decoded
        what = {
            "detections": count_text(len(decoded.detections), "detection"),
            "classes": "Top classes",
            "mask": "Shares of the picture" if decoded.classes else "Only background",
        }[decoded.kind]
        if decoded.kind == "detections" and not decoded.detections:
            what += f" (best score {decoded.confidence:.2g})"
        labels = f"; labels from {decoded.labels_from}" if decoded.labels_from else ""
        return f"{what}. Decoder: {decoded.decoder}{labels}."

    def to_json(self) -> dict[str, Any]:
        decoded = self.decoded
        return {
            "decoder": decoded.decoder,
            "detections": [detection._asdict() for detection in decoded.detections],
            "classes": [found._asdict() for found in decoded.classes],
        }

    def text(self) -> str:
        labels = [printable(row.label[:40]) for row in self.rows]
        width = max(map(len, labels), default=0)
        lines = [
            f"  {label:{width}}  {row.score:.2f}  "
            + (box_text(row) or "█" * round(_share(row) * BAR_CHARACTERS))
            for label, row in zip(labels, self.rows, strict=True)
        ]
        return "\n".join([printable(self.title), *lines, *[HINT] * self.doubtful])

    def html(self) -> str:
        def line(row: Detection | Class) -> str:
            is_drawn = self.decoded.kind != "classes"
            colour = f"rgb{colour_of(row.label)}" if is_drawn else "#2f7de1"
            bar = f"height:10px;width:{_share(row) * 120:.0f}px;background:{colour}"
            cells = [
                escape(row.label),
                f"{row.score:.2f}",
                f'<div style="{bar}"></div>',
                box_text(row),
            ]
            style = "text-align:left;padding:2px 8px"
            return "<tr>{}</tr>".format("".join(f'<td style="{style}">{c}</td>' for c in cells))

        picture = f'<img src="{data_url(self.draw(), lossy=True)}">' if self.draw else ""
        table = f'<table style="margin:0">{"".join(map(line, self.rows))}</table>'
        beside = "display:flex;flex-wrap:wrap;gap:12px;align-items:start"
        both = f'<div style="{beside}">{picture}{table}</div>'
        return (
            f"<div>{escape(self.title)}</div>{both}" + f"<div><b>{HINT}</b></div>" * self.doubtful
        )


def box_text(row: Detection | Class) -> str:
    return ", ".join(f"{side:.0f}" for side in row.box) if isinstance(row, Detection) else ""


def _share(row: Detection | Class) -> float:
    return min(row.score, 1) if row.score > 0 else 0
