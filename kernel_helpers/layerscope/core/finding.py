"""The one way in which layerscope reports something about a model."""

from dataclasses import asdict, dataclass, replace
from html import escape
from typing import Any, Literal, Protocol

from layerscope.core.text import printable

Severity = Literal["error", "warning", "info"]
MARKS = {"error": "✖", "warning": "⚠", "info": "ℹ"}


class Named(Protocol):
    name: str
    id: str


@dataclass(frozen=True)
class Repair:
    """One of a format's edits, by name. `title` says what it does."""

    title: str
    edit: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True, repr=False)
class Finding:
    """What is wrong, where, and what to do. Names in the texts stand in `backticks`."""

    code: str
    message: str
    fix: str = ""
    severity: Severity = "error"
    node: str | None = None
    node_id: str | None = None
    tensor_id: str | None = None
    runtime_message: str | None = None
    repair: Repair | None = None

    def at(self, node: Named | None, tensor_id: str | None = None) -> "Finding":
        name, own_id = (node.name, node.id) if node else (None, None)
        return replace(self, node=name, node_id=own_id, tensor_id=tensor_id)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return printable(self.message) + (f"\nFix: {printable(self.fix)}" if self.fix else "")

    def __repr__(self) -> str:
        repair = f"\nRepair on offer: {printable(self.repair.title)}" if self.repair else ""
        return f"{MARKS[self.severity]} {self}{repair}"

    def _repr_html_(self) -> str:
        colour = "var(--jp-error-color1, #d32f2f)" if self.severity == "error" else "inherit"
        fix = f"<br><b>Fix:</b> {_marked_up(self.fix)}" if self.fix else ""
        fix += f"<br><b>Repair on offer:</b> {_marked_up(self.repair.title)}" if self.repair else ""
        return (
            f'<div style="border-left:3px solid {colour};padding:2px 8px;margin:4px 0">'
            f'<b style="color:{colour}">{MARKS[self.severity]}</b> '
            f"{_marked_up(self.message)}{fix}</div>"
        )


def _marked_up(text: str) -> str:
    parts = map(escape, text.split("`"))
    return "".join(f"<code>{part}</code>" if at % 2 else part for at, part in enumerate(parts))
