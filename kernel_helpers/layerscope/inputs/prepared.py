"""One input, ready to run, with the story of how it came to be."""

from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image

from layerscope.core.text import printable
from layerscope.inputs.letterbox import Placement


@dataclass(frozen=True)
class Step:
    text: str
    assumed: bool = False
    source: str = ""  # what said so, if not the user

    def __str__(self) -> str:
        if self.assumed:
            return f"{self.text} (assumed)"
        return f"{self.text} (from {self.source})" if self.source else self.text


@dataclass(frozen=True, eq=False, repr=False)
class PreparedInput:
    """`picture` is the fitted picture before normalisation; `mapping` leads back to the photo."""

    name: str
    value: Any
    origin: Literal["picture", "given", "made-up"]
    steps: tuple[Step, ...]
    picture: Image.Image | None = None
    mapping: Placement | None = None

    @property
    def description(self) -> str:
        return ", ".join(map(str, self.steps))

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "origin": self.origin, "steps": list(map(vars, self.steps))}

    def __repr__(self) -> str:
        return printable(f"{self.name}: {self.description}")
