"""What a verb is, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from layerscope.commands.arguments import Call, Parser, model_parser

if TYPE_CHECKING:
    from layerscope.api.tables import Report


@dataclass(frozen=True, repr=False)
class Outcome:
    """What a verb gives: `result` is the object that Python's own call would return."""

    result: Any
    report: Callable[[], "Report"] | None  # Without one, the result shows itself.
    to_json: Callable[[], dict[str, Any]]
    faulty: bool = False

    def __repr__(self) -> str:
        return self.report().text(most=None) if self.report else repr(self.result)

    def _repr_html_(self) -> str:
        return self.report().html(most=None) if self.report else str(self.result._repr_html_())


@dataclass(frozen=True)
class Verb:
    name: str
    summary: str
    add_arguments: Callable[[Parser], None]
    run: Callable[[Call], Outcome]
    positional: str = "path"  # what follows the model: "path" or "name"
    is_drawn: bool = False  # In a notebook, its result opens in a widget.

    def parser(self, program: str) -> Parser:
        parser = model_parser(f"{program} {self.name}", self.summary)
        self.add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
        return parser
