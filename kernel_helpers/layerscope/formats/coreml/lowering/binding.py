"""Calling a registered function with a node's inputs and settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerscope.core.text import count_text, names_text
from layerscope.formats.coreml.blobs import Stored
from layerscope.formats.coreml.lowering.builder import FLOAT, INT32, Item, Var, cast, constant
from layerscope.formats.coreml.lowering.refusal import RefusalError, UnsupportedError
from layerscope.formats.coreml.lowering.registry import MOST_AXES, Form, Lowering
from layerscope.formats.coreml.lowering.tensors import per_image
from layerscope.formats.coreml.settings import Settings

# What Python raises when a file's settings contradict each other or are absent.
MALFORMED = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
REWRITE = "Build or convert the model again."


def widened(x: Var) -> Var:
    """Everything is computed in 32 bits or more, and then rounded to the dtype that is declared."""
    if x.dtype.kind in "bO" or (x.dtype.itemsize >= 4 and x.dtype.kind != "u"):
        return x
    return cast(x, INT32 if x.dtype.kind in "iu" else FLOAT)


def tensor(setting: Any) -> Var:
    """A layer's weights, or any other of its settings."""
    if isinstance(setting, np.ndarray | Stored):
        return widened(constant(setting))
    array = np.asarray(setting)
    return constant(array, FLOAT if array.dtype.kind == "f" else None)


def call_operator(
    lowering: Lowering, arguments: Mapping[str, Sequence[Var]], count: int
) -> list[Any]:
    parameters = lowering.parameters
    if unknown := arguments.keys() - parameters.keys():
        raise UnsupportedError(f"layerscope does not know its argument {names_text(unknown)}")
    bound = {name: _argument(parameters[name][0], given) for name, given in arguments.items()}
    if "output_count" in parameters:
        bound["output_count"] = count
    if absent := [name for name, (_, needed) in parameters.items() if needed and name not in bound]:
        raise RefusalError(f"it lacks the argument {names_text(absent)}", REWRITE)
    return _listed(lowering.function(**bound))


def _argument(form: Form, given: Sequence[Var]) -> Any:
    if form == "tensors":
        return list(map(widened, given))
    if form == "list":
        return [number for var in given for number in var.known().ravel().tolist()]
    (only,) = given
    if form == "tensor":
        return widened(only)
    return only.known() if form == "array" else only.known().item()


def call_layer(
    lowering: Lowering, inputs: Sequence[Item], settings: Settings, extras: Mapping[str, Any]
) -> list[Any]:
    """Stages and steps are called alike. `extras` are there for the functions that name them."""
    first = inputs[0] if inputs else None
    if isinstance(first, Var) and first.rank and first.rank not in lowering.ranks:
        least = lowering.ranks.start
        more = "" if least == MOST_AXES else f" to {MOST_AXES}"
        raise RefusalError(f"it takes a tensor of rank {least}{more}")
    fields = {name.lower(): name for name in settings.fields}
    waiting, bound = list(inputs), {}
    for name, (form, needed) in lowering.parameters.items():
        field = lowering.fields.get(name) or fields.get(name.replace("_", ""))
        if name in extras or name == "settings":
            bound[name] = extras.get(name, settings)
        elif form == "tensors":
            bound[name], waiting = waiting, []
        elif form == "tensor" and waiting:
            bound[name] = waiting.pop(0)
        elif field and (setting := getattr(settings, field)) is not None:
            bound[name] = tensor(setting) if form == "tensor" else setting
        elif needed:
            raise RefusalError(f"it lacks `{field}`" if field else "it lacks an input", REWRITE)
    if waiting and "features" not in bound:
        raise RefusalError(f"it takes {count_text(len(inputs) - len(waiting), 'input')}", REWRITE)
    if lowering.images:
        return [per_image(lambda x: lowering.function(**bound | {"x": x}), bound["x"])]
    return _listed(lowering.function(**bound))


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]
