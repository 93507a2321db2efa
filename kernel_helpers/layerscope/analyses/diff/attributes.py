"""Which settings of two nodes differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from layerscope.analyses.diff.outline import plain
from layerscope.formats.onnx.defaults import default_attribute

SHOWN_ITEMS, SHOWN_CHARACTERS = 8, 80


def changed_attributes(
    op: str, domain: str, settings: Sequence[Mapping[str, Any]], opsets: Sequence[int | None]
) -> Iterator[tuple[str, Any, Any]]:
    """Each name with both values. To write out an ONNX default is no change."""
    for name in dict.fromkeys([*settings[0], *settings[1]]):
        values = [plain(own.get(name)) for own in settings]
        for at, opset in enumerate(opsets):
            if values[at] is None and opset:
                values[at] = plain(default_attribute(op, domain, opset, name, values[1 - at]))
        if values[0] != values[1]:
            yield name, values[0], values[1]


def setting_text(value: Any) -> str:
    if isinstance(value, list):
        more = [f"… {len(value):,} in all"] * (len(value) > SHOWN_ITEMS)
        return f"[{', '.join([*map(setting_text, value[:SHOWN_ITEMS]), *more])}]"
    text = "unset" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text[:SHOWN_CHARACTERS] + "…" * (len(text) > SHOWN_CHARACTERS)
