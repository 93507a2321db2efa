"""Tables and reports, as text and as HTML. All content is escaped here."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Protocol

from layerscope.core.errors import UsageError
from layerscope.core.finding import Finding
from layerscope.core.text import printable
from layerscope.inputs.prepared import PreparedInput

REPR_ROWS = 30
SHOWN_FINDINGS = 5
WIDEST_COLUMN = 60  # A longer cell pushes its own row along, and no other.


@dataclass(frozen=True)
class Table:
    titles: Sequence[str]
    items: Sequence[Any]
    row: Callable[[Any], Sequence[str]]
    numeric: Container[int] = ()

    def _rows(self, most: int | None) -> list[Sequence[str]]:
        if most is None or len(self.items) <= most:
            return list(map(self.row, self.items))
        half = most // 2
        gap = [f"… {len(self.items) - 2 * half:,} more", *[""] * (len(self.titles) - 1)]
        return [*map(self.row, self.items[:half]), gap, *map(self.row, self.items[-half:])]

    def text(self, most: int | None = REPR_ROWS) -> str:
        rows = [list(map(printable, row)) for row in (self.titles, *self._rows(most))]
        widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                cell.rjust(width) if at in self.numeric else cell.ljust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        )

    def html(self, most: int | None = REPR_ROWS) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{"right" if at in self.numeric else "left"};'
                    f'padding:2px 8px;overflow-wrap:anywhere;{"white-space:nowrap" * (at > 0)}">'
                    f"{escape(cell)}</{tag}>"
                    for at, cell in enumerate(cells)
                )
            )

        body = "".join(line("td", row) for row in self._rows(most))
        return (
            '<div style="max-height:480px;overflow:auto">'
            '<table style="margin-left:0;table-layout:auto">'
            f"<thead>{line('th', self.titles)}</thead><tbody>{body}</tbody></table></div>"
        )


class Lead(Protocol):
    def text(self) -> str: ...
    def html(self) -> str: ...


@dataclass(frozen=True)
class Report:
    """A result as people read it: a title, the inputs, a table, then what went wrong."""

    title: str
    table: Table | None
    inputs: Iterable[PreparedInput] = ()
    findings: Sequence[Finding] = ()
    lead: Lead | None = None  # what the table means, which matters more than the table
    most_findings: int = SHOWN_FINDINGS

    def _more_findings(self) -> list[str]:
        hidden = len(self.findings) - self.most_findings
        return [f"… and {hidden:,} more in .findings"] if hidden > 0 else []

    def text(self, most: int | None = REPR_ROWS) -> str:
        lines = [printable(self.title), *(f"  {item!r}" for item in self.inputs)]
        lines += [self.table.text(most)] if self.table else []
        lines += map(repr, self.findings[: self.most_findings])
        lines += [self.lead.text()] if self.lead else []
        return "\n".join(lines + self._more_findings())

    def html(self, most: int | None = REPR_ROWS) -> str:
        parts = [f"<div><b>{escape(self.title)}</b></div>"]
        parts += [f"<div>{escape(repr(item))}</div>" for item in self.inputs]
        parts += [finding._repr_html_() for finding in self.findings[: self.most_findings]]
        table = self.table.html(most) if self.table else ""
        if self.lead:
            table = f"{self.lead.html()}<details><summary>Raw outputs</summary>{table}</details>"
        parts += [*self._more_findings(), table]
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Reported:
    """A result that reads well as a cell's last line."""

    def report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


class Tabular(Reported):
    """A result that has rows."""

    def records(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError:
            raise UsageError("Install pandas for this, or use `.records()`.") from None
        return pandas.DataFrame(self.records())
