"""One input, ready to run, with the story of how it came to be."""

from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image

from layerscope.core.text import list_text, printable
from layerscope.inputs.image import ImageInput
from layerscope.inputs.letterbox import Placement
from layerscope.inputs.picture import open_picture


@dataclass(frozen=True)
class Step:
    text: str
    assumed: bool = False
    source: str = ""  # what said so, if not the user
    topic: str = ""

    def __str__(self) -> str:
        return f"{self.text} (assumed)" if self.assumed else self.text


@dataclass(frozen=True, eq=False, repr=False)
class PreparedInput:
    """`picture` is the fitted picture before normalisation; `mapping` leads back to the photo."""

    name: str
    value: Any
    origin: Literal["picture", "given", "made-up"]
    steps: tuple[Step, ...]
    picture: Image.Image | None = None
    mapping: Placement | None = None
    wish: ImageInput | None = None  # Its source is the opened photo.

    @property
    def photo(self) -> Image.Image | None:
        """The original picture, upright."""
        return open_picture(self.wish.source).converted("RGB") if self.wish else None

    @property
    def is_guessed(self) -> bool:
        """Whether nothing said how to order and scale its pixels."""
        return any(step.assumed and step.topic in ("order", "range") for step in self.steps)

    @property
    def credits(self) -> str:
        """Which choices the model's own files made."""
        sources = dict.fromkeys(step.source for step in self.steps if step.source)
        return "; ".join(
            f"{list_text(step.topic for step in self.steps if step.source == source)} from {source}"
            for source in sources
        )

    @property
    def description(self) -> str:
        return ", ".join(map(str, self.steps)) + (f" ({self.credits})" if self.credits else "")

    def to_json(self) -> dict[str, Any]:
        steps = [{"text": step.text, "assumed": step.assumed} for step in self.steps]
        return {"name": self.name, "origin": self.origin, "steps": steps, "credits": self.credits}

    def __repr__(self) -> str:
        return printable(f"{self.name}: {self.description}")
