"""The table of what can be lowered. A function's signature says how it takes each parameter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter, signature
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from layerscope.core.dtypes import Array
from layerscope.formats.coreml.lowering.builder import Item, Var
from layerscope.formats.coreml.part import FIRST_RELEASE

F = TypeVar("F", bound=Callable[..., Any])
Form = Literal["tensor", "tensors", "array", "list", "plain"]
MOST_AXES = 5


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    ranks: range = range(1, MOST_AXES + 1)  # of a layer's first input
    images: bool = False  # It gets that input as N×C×H×W, whatever its rank.
    fields: Mapping[str, str] = field(default_factory=dict)  # by parameter, where names differ

    @cached_property
    def parameters(self) -> dict[str, tuple[Form, bool]]:
        """The form of each, and whether it is required."""
        return {
            name: (_form(parameter.annotation), parameter.default is Parameter.empty)
            for name, parameter in signature(self.function).parameters.items()
        }


def _form(annotation: Any) -> Form:
    is_union = get_origin(annotation) in (Union, UnionType)
    options = get_args(annotation) if is_union else (annotation,)
    if Var in options:
        return "tensor"
    if list[Var] in options or list[Item] in options:
        return "tensors"
    if Array in options:
        return "array"
    return "list" if any(get_origin(option) is Sequence for option in options) else "plain"


LAYERS: dict[str, Lowering] = {}
OPERATORS: dict[str, dict[int, Lowering]] = {}  # then by the release that defines it so
STAGES: dict[str, Lowering] = {}
STEPS: dict[str, Lowering] = {}


def _into(table: dict[Any, Lowering], key: Any, **traits: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        assert key not in table, key
        table[key] = Lowering(function, **traits)
        return function

    return register


def layer(name: str, /, *, rank: int = 1, images: bool = False, **fields: str) -> Callable[[F], F]:
    """A NeuralNetwork layer, whose first input has at least this rank.

    Its inputs go to the tensor parameters in order. Any other gets the field of its name.
    """
    return _into(LAYERS, name, ranks=range(rank, MOST_AXES + 1), images=images, fields=fields)


def operator(name: str, since: int = FIRST_RELEASE) -> Callable[[F], F]:
    """An ML Program operator. Each parameter gets the argument of that name."""
    return _into(OPERATORS.setdefault(name, {}), since)


def stage(name: str) -> Callable[[F], F]:
    """A model type without layers. Its parameters are filled like a layer's."""
    return _into(STAGES, name)


def step(name: str) -> Callable[[F], F]:
    """What a network does before or after its layers."""
    return _into(STEPS, name)
