"""The outputs of a plain run."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

import numpy as np
from PIL import Image

from layerscope.api.tables import Report, Reported
from layerscope.api.tensor import HeldTensor, Tensor, tensor_table
from layerscope.core.errors import UnknownNameError, UsageError
from layerscope.core.files import PathLike, file_to_write, written_atomically
from layerscope.core.text import names_text
from layerscope.inputs.arrays import value_text
from layerscope.inputs.feed import Inputs

if TYPE_CHECKING:
    from layerscope.api.model import Model


class Prediction(Reported, Mapping[str, Any]):
    """A mapping from output name to value, as onnxruntime or coremltools gives it."""

    def __init__(self, model: "Model", inputs: Inputs, outputs: dict[str, Any]) -> None:
        self.model = model
        #: By name: each input as the model got it, and what was done to make it.
        self.inputs = inputs.by_name
        self._outputs = outputs

    def __getitem__(self, name: str) -> Any:
        if name not in self._outputs:
            raise UnknownNameError(f"No output is called `{name}`, only {names_text(self)}.")
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    # Arrays have no single truth, so comparing by content would only raise.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    @property
    def tensors(self) -> list[Tensor]:
        """The outputs with their statistics."""
        ports = self.model.outputs
        return [HeldTensor(port, partial(self._held, port.name)) for port in ports]

    def _held(self, name: str) -> Any:
        """Labels, numbers and pictures as arrays."""
        value = self[name]
        is_plain = isinstance(value, str | int | float | Image.Image)
        if not is_plain and not (
            isinstance(value, list) and value and isinstance(value[0], str | int)
        ):
            return value
        array = np.asarray(value)
        return array.astype(object) if array.dtype.kind == "U" else array

    def save(self, path: PathLike) -> Path:
        """Write the outputs to an `.npz` file, all or nothing. Returns the path."""
        arrays = {}
        for name, value in ((name, self._held(name)) for name in self):
            if isinstance(value, dict):
                keys = np.array(list(value)).dtype
                value = np.array(list(value.items()), [("key", keys), ("value", float)])
            if not isinstance(value, np.ndarray):
                raise UsageError(f"`{name}` is a {value_text(value)}, which `.npz` cannot hold.")
            arrays[name] = value.astype(str) if value.dtype == object else value
        file = file_to_write(path)
        if file.suffix.lower() != ".npz":
            raise UsageError(f"Outputs are saved to an `.npz` file, not to `{path}`.")
        # np.savez takes names as keywords, and an output may be called "file".
        with written_atomically(file) as stream, ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
        return file

    def report(self) -> Report:
        title = f"Outputs of {self.model.name}"
        return Report(title, tensor_table(self.tensors), self.inputs.values())
