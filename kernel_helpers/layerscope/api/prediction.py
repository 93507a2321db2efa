"""The outputs of a plain run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

import numpy as np
from PIL import Image

from layerscope.analyses.decoding import DECODERS, OwnDecoder, check_decoder, decode
from layerscope.analyses.decoding.outputs import Outputs
from layerscope.analyses.pictures.results import draw_result
from layerscope.api.reading import Reading
from layerscope.api.tables import Report, Reported
from layerscope.api.tensor import HeldTensor, Tensor, tensor_table
from layerscope.core.decoded import Class, Decoded, Detection
from layerscope.core.dtypes import Array
from layerscope.core.errors import UnknownNameError, UsageError
from layerscope.core.files import PathLike, file_to_write, written_atomically
from layerscope.core.text import list_text, names_text
from layerscope.inputs.arrays import value_text
from layerscope.inputs.feed import Inputs
from layerscope.inputs.labels import Labels, LabelSource, given_labels, stated_labels

if TYPE_CHECKING:
    from layerscope.api.model import Model


CONFIDENT = 0.4
PICTURE_SIDE = 520


@dataclass(frozen=True)
class Decoding:
    """The user's word on how to read the outputs."""

    labels: Labels | None = None
    decoder: str | OwnDecoder | None = None
    threshold: float = 0.25
    overlap: float = 0.45

    @staticmethod
    def of(labels: LabelSource | None = None, **options: Any) -> "Decoding":
        given = {name: option for name, option in options.items() if option is not None}
        decoding = Decoding(None if labels is None else given_labels(labels), **given)
        check_decoder(decoding.decoder)
        for name in ("threshold", "overlap"):
            if not (isinstance(share := getattr(decoding, name), Real) and 0 <= float(share) <= 1):
                raise UsageError(f"`{name}` is a number from 0 to 1, not {share!r}.")
        return decoding


class Prediction(Reported, Mapping[str, Any]):
    """A mapping from output name to value, as onnxruntime or coremltools gives it."""

    def __init__(
        self, model: "Model", inputs: Inputs, outputs: dict[str, Any], decoding: Decoding
    ) -> None:
        self.model = model
        self.prepared = inputs
        self._decoding = decoding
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

    @cached_property
    def decoded(self) -> Decoded | None:
        """What the outputs of the first picture mean. `None` if no decoder is sure."""
        source, wish = self.model.source, self._decoding
        labels = [wish.labels] if wish.labels else [*stated_labels(source.metadata, source.folder)]
        limits = (wish.threshold, wish.overlap)
        outputs = Outputs(self._outputs, source.graph, self.prepared.placement, labels, *limits)
        return decode(outputs, wish.decoder)

    @property
    def decoder(self) -> str | None:
        """The one that was used."""
        return self.decoded.decoder if self.decoded else None

    def _decoded_as(self, *kinds: str) -> Decoded:
        if self.decoded and self.decoded.kind in kinds:
            return self.decoded
        shapes = list_text(f"`{tensor.name}` ({tensor.shape_text})" for tensor in self.tensors)
        raise UsageError(
            f"No decoder is sure that {shapes} can be read as {kinds[0]}. Give `predict` a "
            f"`decoder`: your own function, or one of {names_text(DECODERS)}."
        )

    @property
    def detections(self) -> list[Detection]:
        """Best first, each with a `label`, a `score` and a `box` in the photo's own pixels."""
        return list(self._decoded_as("detections").detections)

    @property
    def classes(self) -> list[Class]:
        """The best five, each with a `label` and a `score`. Of a mask: each with its share."""
        return list(self._decoded_as("classes", "mask").classes)

    @property
    def mask(self) -> Array:
        """The class of each of the photo's own pixels."""
        numbers, where = self._decoded_as("mask").mask, self.prepared.placement
        assert numbers is not None
        assert where
        layer = Image.fromarray(numbers.astype(np.int32))
        return np.asarray(where.onto_original(layer, where.original))

    def draw(self, longest: int = 1280) -> Image.Image:
        """The photo with its boxes or mask, shrunk to at most this many pixels a side."""
        item = self.prepared.picture
        if not (item and item.mapping and (photo := item.photo)):
            raise UsageError("No input of this prediction is a picture.")
        decoded = self._decoded_as("detections", "mask", "classes")
        return draw_result(decoded, photo, item.mapping, longest)

    @property
    def reading(self) -> Reading | None:
        item, decoded = self.prepared.picture, self.decoded
        if decoded is None or self.prepared.made_up:  # Noise means nothing.
            return None
        side = PICTURE_SIDE // 3 if decoded.kind == "classes" else PICTURE_SIDE
        doubtful = bool(item and item.is_guessed and decoded.confidence < CONFIDENT)
        return Reading(decoded, partial(self.draw, side) if item else None, doubtful)

    def report(self) -> Report:
        title = f"Outputs of {self.model.name}"
        return Report(title, tensor_table(self.tensors), self.inputs.values(), lead=self.reading)
