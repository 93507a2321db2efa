"""A private copy of a module, called on plain tensors, with hooks on its submodules."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import nn

from layerscope.core.errors import UsageError

COPIED = (nn.Module, torch.Tensor, list, dict, tuple, set, MethodType)
Seen = Callable[[str, torch.Tensor], None]


def private_copy(module: nn.Module, shared: Iterable[Any] = ()) -> nn.Module:
    """In eval mode and on the CPU. Helper objects, which may hold a lock or a file, are shared."""
    memo = {id(item): item for item in shared}
    for inner in module.modules() if not isinstance(module, torch.jit.ScriptModule) else ():
        for held in vars(inner).values():
            if isinstance(held, torch.Tensor) and not held.is_leaf:
                memo[id(held)] = held.detach().clone()  # Weight norm leaves one of these.
            elif not isinstance(held, COPIED):
                memo[id(held)] = held
    return deepcopy(module, memo).cpu().eval()


def tensors_in(item: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(item, torch.Tensor):
        yield path, item
    elif not isinstance(item, nn.utils.rnn.PackedSequence):  # ONNX has no such thing.
        for key, member in _members(item):
            yield from tensors_in(member, f"{path}.{key}" if path else str(key))


def _members(item: Any) -> list[tuple[Any, Any]]:
    if isinstance(item, Mapping):
        return list(item.items())
    if is_dataclass(item):
        return [(field.name, getattr(item, field.name)) for field in fields(item)]
    if isinstance(item, list | tuple):
        return list(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    return []


def _rebuilt(item: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(item, torch.Tensor | np.ndarray):
        return change(item)
    if isinstance(item, Mapping):
        return {key: _rebuilt(member, change) for key, member in item.items()}
    if isinstance(item, list | tuple):
        members = [_rebuilt(member, change) for member in item]
        return type(item)(*members) if hasattr(item, "_fields") else type(item)(members)
    return item


def as_tensor(item: Any) -> torch.Tensor:
    return torch.tensor(item) if isinstance(item, np.ndarray) else item.detach().cpu().clone()


class Caller(nn.Module):
    """Takes the example's tensors one by one, and keeps its other arguments as they are."""

    record: Callable[[list[str], list[str]], None]

    def __init__(self, module: nn.Module, positional: Sequence[Any], named: Mapping[str, Any]):
        super().__init__()
        self.module = module
        self.arguments = _rebuilt((tuple(positional), named), as_tensor)
        self.inputs = dict(_named_inputs(module, *self.arguments))
        self.eval()

    def call(self, tensors: Sequence[torch.Tensor], seen: Seen | None) -> dict[str, torch.Tensor]:
        """Returns the outputs by name. `seen` gets what goes into and out of each submodule."""
        given = iter(tensors)
        positional, named = _rebuilt(self.arguments, lambda _: next(given))
        with _hooked(self.module, seen):
            result = self.module(*positional, **named)
        is_named = isinstance(result, Mapping) or is_dataclass(result) or hasattr(result, "_fields")
        outputs = tensors_in(result, "" if is_named else "output")
        return {f"{name}:out" if name in self.inputs else name: out for name, out in outputs}

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For the exporter: the outputs, then the submodules' tensors. `record` gets the names."""
        marks: dict[str, torch.Tensor] = {}
        # Cloned, since a later in-place operator would change what the tensor stands for.
        outputs = self.call(tensors, lambda name, tensor: marks.update({name: tensor.clone()}))
        self.record(list(outputs), list(marks))
        return *outputs.values(), *marks.values()

    def fresh(self) -> "Caller":
        """For one run, which may hook modules and change buffers. It shares the parameters."""
        return Caller(private_copy(self.module, self.module.parameters()), *self.arguments)


def _named_inputs(
    module: nn.Module, positional: Sequence[Any], named: Mapping[str, Any]
) -> Iterator[tuple[str, torch.Tensor]]:
    try:
        signature = inspect.signature(module.forward)
        signature.bind(*positional, **named)
        names = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    except TypeError as error:
        raise UsageError(f"The example does not fit `forward{signature}`: {error}.") from None
    except ValueError:  # A TorchScript module has no Python signature.
        names = []
    for at, item in enumerate(positional):
        yield from tensors_in(item, names[at] if at < len(names) else f"input{at or ''}")
    yield from tensors_in(named, "")


def submodules(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Those that take hooks."""
    return (
        (path, inner)
        for path, inner in module.named_modules()
        if path and not isinstance(inner, torch.jit.ScriptModule)
    )


@contextmanager
def _hooked(module: nn.Module, seen: Seen | None) -> Iterator[None]:
    calls: Counter[str] = Counter()

    def report(path: str, item: Any) -> None:
        calls[path] += 1
        for name, tensor in tensors_in(item, path + (f"#{calls[path]}" * (calls[path] > 1))):
            if seen and tensor.is_floating_point() and not (tensor.is_sparse or tensor.is_nested):
                seen(name, tensor)

    def before(path: str, _: nn.Module, arguments: tuple[Any, ...]) -> None:
        report(f"{path}:input", arguments[0] if len(arguments) == 1 else arguments)

    def after(path: str, _: nn.Module, arguments: Any, result: Any) -> None:
        report(path, result)

    with ExitStack() as hooks:
        for path, inner in submodules(module) if seen else ():
            hooks.enter_context(inner.register_forward_pre_hook(partial(before, path)))
            hooks.enter_context(inner.register_forward_hook(partial(after, path)))
        yield
