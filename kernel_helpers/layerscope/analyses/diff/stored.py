"""The snapshot file: JSON with one node to a line, so that git shows a change as a line."""

import json
from typing import Any

from layerscope.analyses.diff.outline import Link, Outline, Part, Weight
from layerscope.core.errors import UsageError

MARK, VERSION = "layerscope snapshot", 1


def written(outline: Outline, about: dict[str, Any]) -> str:
    def text(item: Any) -> str:
        return json.dumps(item, ensure_ascii=False, allow_nan=False, separators=(",", ":"))

    head = {MARK: VERSION, **about} | {k: v for k, v in vars(outline).items() if k != "parts"}
    lines = "".join(f"{text(key)}: {text(value)},\n" for key, value in head.items())
    nodes = ",\n".join(text(_part_entry(part)) for part in outline.parts)
    return f'{{\n{lines}"nodes": [\n{nodes}\n]\n}}\n'


def _part_entry(part: Part) -> dict[str, Any]:
    def entry(read: Link | Weight | None) -> Any:
        if isinstance(read, Link):
            return [read.part.id, read.slot] if read.slot else read.part.id
        if read is None:
            return None
        content = (
            {"digest": read.digest, "summary": read.summary}
            if read.digest
            else {"values": read.values}
        )
        return {"name": read.name, "type": read.type, **content}

    own = {
        "op": part.op,
        "id": part.id,
        "name": part.name != part.id and part.name,
        "domain": part.domain,
        "settings": part.settings,
        "reads": list(map(entry, part.reads)),
        "weights": {name: entry(weight) for name, weight in part.weights.items()},
        "results": part.results,
    }
    return {key: value for key, value in own.items() if value}


def parsed(content: bytes, label: str) -> tuple[Outline, dict[str, Any]]:
    """The outline, and the whole of the file."""
    try:
        stored = json.loads(content)
        if _typed(stored[MARK], int) > VERSION:
            raise UsageError(f"`{label}` was written by a newer layerscope. Upgrade it.")
        parts: dict[str, Part] = {}
        weights: dict[str, Weight] = {}
        for entry in _typed(stored["nodes"], list):
            part = _part(entry, parts, weights)
            parts[part.id] = part
        texts = [_texts(stored[key]) for key in ("producers", "metadata", "packages")]
        versions = {k: _typed(v, str | int) for k, v in stored["versions"].items()}
        _typed(stored["tolerance"], float)
        return Outline(
            _typed(stored["name"], str), list(parts.values()), versions, *texts[:2]
        ), stored
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        why = (
            "it holds a merge conflict"
            if b"\n<<<<<<<" in content
            else f"{type(error).__name__}: {error}"
        )
        raise UsageError(f"`{label}` is no snapshot, or a damaged one ({why}).") from None


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is out of place")
    return value


def _texts(entries: Any) -> dict[str, str]:
    return {key: _typed(text, str) for key, text in entries.items()}


def _numbers(numbers: Any, count: int) -> Any:
    if len(_typed(numbers, list)) != count:
        raise ValueError(f"{numbers!r:.40} is not {count} numbers")
    return [_typed(number, int | float) for number in numbers]


def _part(entry: dict[str, Any], parts: dict[str, Part], weights: dict[str, Weight]) -> Part:
    def weight(own: dict[str, Any]) -> Weight:
        name, kind, digest = (_typed(own.get(key, ""), str) for key in ("name", "type", "digest"))
        summary = own.get("summary") and _numbers(own["summary"], 5)
        # One object for a weight that several nodes share, so that its change is one finding.
        return weights.setdefault(
            repr(own), Weight(name, kind, own.get("values"), digest, None, summary)
        )

    def read(own: Any) -> Link | Weight | None:
        if isinstance(own, str | list):
            return (
                Link(parts[own], 0)
                if isinstance(own, str)
                else Link(parts[own[0]], _typed(own[1], int))
            )
        return None if own is None else weight(own)

    own_id = _typed(entry["id"], str)
    return Part(
        own_id,
        _typed(entry.get("name", own_id), str),
        _typed(entry["op"], str),
        _typed(entry.get("domain", ""), str),
        _typed(entry.get("settings", {}), dict),
        list(map(read, entry.get("reads", ()))),
        {name: weight(own) for name, own in entry.get("weights", {}).items()},
        [
            own and [_typed(own[0], str), *(own[1:] and _numbers(own[1:], 5))]
            for own in (_typed(r, list) for r in entry.get("results", ()))
        ],
    )
