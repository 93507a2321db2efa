"""Asking the table whether one release takes one use of an operator."""

import gzip
import json
import re
from bisect import bisect_right
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from layerscope.core.errors import UsageError

RELEASE = re.compile(r"(?:onnxruntime\s*(?:==?|@)?\s*)?v?(\d+)\.(\d+)(?:\.(\d+))?")


class Use(NamedTuple):
    """All that decides whether a node loads."""

    operator: str  # as "domain:name"
    opset: int
    attributes: frozenset[str]
    types: tuple[str | None, ...]  # of its inputs, in the runtime's words, where known


class Obstacle(NamedTuple):
    kind: str
    about: Any = None


@cache
def table() -> dict[str, Any]:
    packed = resources.files(__package__).joinpath("table.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


def releases() -> list[str]:
    return list(table()["releases"])


def _numbers(text: str) -> tuple[int, ...] | None:
    match = RELEASE.match(text.strip())
    return match and tuple(int(number or 0) for number in match.groups())


def release_at(text: str) -> int:
    """Its place in the table. One that the table lacks counts as the last before it."""
    wanted = _numbers(str(text))
    at = bisect_right([_numbers(own) or () for own in releases()], wanted) - 1 if wanted else -1
    if at < 0:
        raise UsageError(
            f"`runtime` is a release from {releases()[0]} on, such as "
            f'"onnxruntime==1.16.3", not {text!r}.'
        )
    return at


@cache
def installed() -> int:
    """Whichever of its distributions that is."""
    from importlib import metadata  # slow, and a sound model never needs it

    names = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
    found = (own.version for name in names for own in metadata.distributions(name=name))
    return release_at(next(found, releases()[-1]))


def facts(kind: str, operator: str, at: int) -> list[dict[str, Any]]:
    return [fact for fact in table()[kind].get(operator, ()) if fact["releases"] >> at & 1]


def schema_for(use: Use, at: int) -> dict[str, Any] | None:
    usable = (s for s in facts("schemas", use.operator, at) if s["since"] <= use.opset)
    return max(usable, key=lambda schema: schema["since"], default=None)


@cache
def obstacle(use: Use, at: int) -> Obstacle | None:
    schema = schema_for(use, at)
    if schema is None:
        first = min((s["since"] for s in facts("schemas", use.operator, at)), default=None)
        return Obstacle("operator") if first is None else Obstacle("opset", first)
    if schema["deprecated"]:
        return Obstacle("deprecated", schema["since"])
    if unknown := sorted(
        name for name in use.attributes - schema["attributes"].keys() if name[:2] != "__"
    ):
        return Obstacle("attribute", unknown[0])
    if absent := [
        n for n, needed in schema["attributes"].items() if needed and n not in use.attributes
    ]:
        return Obstacle("required", absent[0])
    least, most = schema["count"]
    if not least <= len(use.types) <= most:
        return Obstacle("count", (least, most))
    bound: dict[str, tuple[int, str]] = {}
    for place, dtype in enumerate(use.types):
        parameter = schema["inputs"][min(place, len(schema["inputs"]) - 1)][1]
        # "V" stands for values that may each have a type of their own.
        if dtype and parameter != "V" and bound.setdefault(parameter, (place, dtype))[1] != dtype:
            return Obstacle("mixed", (bound[parameter][0], place))
    kernels = [
        k["types"]
        for k in facts("kernels", use.operator, at)
        if k["opsets"][0] <= schema["since"] <= k["opsets"][1]
    ]
    if use.operator in table()["functions"]:
        return None
    for parameter, (_, dtype) in bound.items():
        # The CPU computes float16 with the kernel for float.
        accepted = {dtype, "float"} if dtype == "float16" else {dtype}
        taking = [k for k in kernels if parameter not in k or accepted & set(k[parameter])]
        if kernels and not taking:
            return Obstacle(
                "type", (dtype, tuple(sorted({t for k in kernels for t in k[parameter]})))
            )
        kernels = taking
    return None if kernels else Obstacle("kernel")
