"""How shapes, numbers and names are written for people."""

from collections.abc import Iterable, Sequence

Dimension = int | str | None


def shape_text(shape: Sequence[Dimension] | None) -> str:
    if shape is None:
        return "any shape"
    return "×".join("?" if size is None else str(size) for size in shape) or "scalar"


def number_text(number: float | None) -> str:
    if number is None:
        return ""
    if isinstance(number, int):
        return str(number)
    return f"{number:.0f}" if 1000 <= abs(number) < 1e7 else f"{number:.4g}"


def share_text(share: float) -> str:
    """In per cent, unless it is tiny or huge."""
    return f"{100 * share:.3g}%" if 1e-4 <= share < 10 else number_text(float(f"{share:.2g}"))


def amount_text(number: int, unit: str = "") -> str:
    """As in "4.089 GMACs"."""
    power = min((len(str(number)) - 1) // 3, 5)
    return f"{number / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}".strip()


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def list_text(items: Iterable[str], most: int = 8) -> str:
    """Join items as in "a, b and c", counting those past `most`."""
    parts = list(items)
    if len(parts) > most:
        parts[most:] = [f"{len(parts) - most:,} more"]
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 2 else parts)


def names_text(names: Iterable[str]) -> str:
    return list_text(f"`{name}`" for name in names)


def shortened(text: str, longest: int) -> str:
    """Its end, which tells generated names apart."""
    return text if len(text) <= longest else "…" + text[1 - longest :]


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a model cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
