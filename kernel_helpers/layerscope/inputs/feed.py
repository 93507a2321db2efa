"""Matching whatever the user gave to a model's inputs."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from layerscope.core.dtypes import is_float
from layerscope.core.errors import UsageError
from layerscope.core.files import existing_file
from layerscope.core.finding import Finding
from layerscope.core.graph import Graph, Value
from layerscope.core.program import Feed
from layerscope.core.text import names_text, number_text
from layerscope.inputs.arrays import (
    ARRAY_SUFFIXES,
    find_mismatch,
    own_copy,
    read_arrays,
    value_text,
)
from layerscope.inputs.hints import Hints, read_hints
from layerscope.inputs.image import ImageInput
from layerscope.inputs.layout import picture_layout, sides_of
from layerscope.inputs.letterbox import Placement, place
from layerscope.inputs.made_up import left_out, make_up, may_be_left_out, verify_modest
from layerscope.inputs.pixels import prepare_picture
from layerscope.inputs.prepared import PreparedInput, Step


@dataclass(frozen=True)
class Inputs:
    """All the inputs of one run, and which of them do not fit."""

    prepared: dict[Value, PreparedInput]
    mismatches: dict[Value, Finding]
    sizes: Mapping[str, int] = field(default_factory=dict)  # chosen for made-up inputs' open axes

    @property
    def picture(self) -> PreparedInput | None:
        """The first that is one."""
        return next((item for item in self.prepared.values() if item.picture), None)

    @property
    def placement(self) -> Placement | None:
        """How the picture lies in its input. An array in the shape of one fills it."""
        if self.picture:
            return self.picture.mapping
        for port, item in self.prepared.items():
            layout = picture_layout(port)
            if layout and np.ndim(item.value) >= 3:
                height, width = sides_of(item.value.shape, layout.channel_axis)
                return place((width, height), (width, height), "stretch", "center")
        return None

    @property
    def given(self) -> dict[str, PreparedInput]:
        """All but the made-up ones, which would have to follow a change to these."""
        return {name: item for name, item in self.by_name.items() if item.origin != "made-up"}

    @property
    def by_name(self) -> dict[str, PreparedInput]:
        return {port.name: prepared for port, prepared in self.prepared.items()}

    @property
    def feed(self) -> Feed:
        fitting = (item for port, item in self.prepared.items() if port not in self.mismatches)
        return {item.name: item.value for item in fitting}

    @property
    def made_up(self) -> list[str]:
        return [item.name for item in self.prepared.values() if item.origin == "made-up"]


def prepare_inputs(
    graph: Graph,
    given: Any,
    metadata: Mapping[str, str],
    folder: Path | None,
    state: Mapping[str, Any],
    chosen_sizes: Mapping[str, int],
) -> Inputs:
    """What is not given is made up."""
    hints = cache(lambda: list(read_hints(metadata, folder)))
    states = {port.name: port for port in graph.main.inputs if port.type.is_state}
    if unknown := [name for name in state if name not in states]:
        known = f"only {names_text(states)}" if states else "nor any other"
        raise UsageError(f"The model has no state {names_text(unknown)}, {known}.")
    items = assign(graph, given) | {states[name]: item for name, item in state.items()}
    prepared = {port: _prepare(port, item, hints) for port, item in items.items()}
    mismatches = {
        port: finding
        for port, item in prepared.items()
        if (finding := find_mismatch(port, item.value))
    }
    sizes = dict(chosen_sizes) | {
        name: size
        for port, item in prepared.items()
        if port not in mismatches and isinstance(item.value, np.ndarray)
        for name, size in zip(port.shape or (), item.value.shape, strict=False)
        if isinstance(name, str)
    }
    verify_modest((port for port in graph.main.inputs if port not in prepared), sizes)
    for port in graph.main.inputs:
        if port in prepared:
            continue
        if given is not None and port.type.kind == "optional":
            prepared[port] = PreparedInput(port.name, None, "given", (Step("left out"),))
        elif (value := left_out(port.type)) is not None:
            step = Step(f"left out, so {number_text(value.flat[0].item())}")
            prepared[port] = PreparedInput(port.name, value, "given", (step,))
        else:
            value = make_up(port, sizes)
            step = Step(f"made-up {value_text(value)}")
            prepared[port] = PreparedInput(port.name, value, "made-up", (step,))
    in_order = dict(sorted(prepared.items(), key=lambda pair: pair[0].index))
    return Inputs(in_order, mismatches, chosen_sizes)


def assign(graph: Graph, given: Any, already_given: Container[str] = ()) -> dict[Value, Any]:
    """Which input each given item is for."""
    ports = graph.main.inputs
    if given is None:
        return {}
    if _is_array_file(given):
        arrays = read_arrays(existing_file(given))
        # `np.savez(file, array)` gives its array a name that means nothing.
        unnamed = isinstance(arrays, dict) and list(arrays) == ["arr_0"]
        given = arrays["arr_0"] if unnamed else arrays
    by_name = {port.name: port for port in (*ports, *graph.defaults)}
    # A word count may well have a key that is the input's name, but then not a dict under it.
    lone_map = len(ports) == 1 and ports[0].type.kind == "map"
    if not isinstance(given, Mapping) or (lone_map and not _names_a_map(given, ports[0].name)):
        return {_only_taker([p for p in ports if p.name not in already_given], given): given}
    if unknown := [name for name in given if name not in by_name]:
        raise UsageError(f"The model has no input {names_text(unknown)}. {_it_takes(ports)}")
    return {by_name[name]: item for name, item in given.items()}


def _names_a_map(given: Mapping[Any, Any], name: str) -> bool:
    return name in given and not isinstance(given[name], Number)


def _it_takes(ports: Sequence[Value]) -> str:
    listed = "; ".join(f"`{port.name}`: {port.type}" for port in ports[:12])
    return f"It takes {listed or 'none'}{'; …' if len(ports) > 12 else '.'}"


def _only_taker(ports: Sequence[Value], given: Any) -> Value:
    ports = [port for port in ports if not may_be_left_out(port.type)] or ports
    takers = list(ports)
    if len(ports) > 1 and is_picture(given):
        takers = [port for port in ports if is_for_pictures(port)]
    elif len(ports) > 1 and hasattr(given, "__array__"):
        takers = [p for p in ports if not find_mismatch(p, own_copy(given, p.type, p.name))]
    if len(takers) != 1:
        raise UsageError(
            "Say which input this is for, with a dict or NAME=PATH. " + _it_takes(ports)
            if ports
            else "The model takes no input."
        )
    return takers[0]


def is_for_pictures(port: Value) -> bool:
    pixels = port.dtype is None or is_float(port.dtype) or port.dtype.itemsize == 1
    return pixels and "mask" not in port.name.lower() and picture_layout(port) is not None


def _is_array_file(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and os.fspath(item).lower().endswith(ARRAY_SUFFIXES)


def is_picture(item: Any) -> bool:
    is_path = isinstance(item, str | os.PathLike) and not _is_array_file(item)
    return is_path or isinstance(item, ImageInput | Image.Image)


def _prepare(port: Value, item: Any, hints: Callable[[], Sequence[Hints]]) -> PreparedInput:
    label = ""
    if isinstance(item, PreparedInput):
        return item
    if _is_array_file(item):
        label, item = f"{Path(item).name} ", _array_for(port, existing_file(item))
    elif port.type.colours == "float16 grey" and getattr(item, "mode", None) == "F":
        item = np.asarray(item)[None, None]
    elif is_picture(item) and not (isinstance(item, str) and port.dtype == object):
        wish = item if isinstance(item, ImageInput) else ImageInput(item)
        return prepare_picture(port, wish, hints)
    value = own_copy(item, port.type, port.name)
    return PreparedInput(port.name, value, "given", (Step(label + value_text(value)),))


def _array_for(port: Value, file: Path) -> Any:
    arrays = read_arrays(file)
    if not isinstance(arrays, dict):
        return arrays
    if port.name not in arrays and len(arrays) != 1:
        raise UsageError(f"`{file.name}` holds {names_text(arrays)}, but no `{port.name}`.")
    return arrays.get(port.name, next(iter(arrays.values())))
