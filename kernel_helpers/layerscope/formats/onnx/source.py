"""An opened ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.graph import Node, Value, ValueType
from layerscope.core.program import Feed, Program
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.proto import is_external, pb, stored_tensors
from layerscope.formats.onnx.reader import read_graph
from layerscope.formats.onnx.rules import find_defects
from layerscope.formats.onnx.saving import save_model
from layerscope.formats.onnx.taps import TapWriter
from layerscope.formats.onnx.truncate import Truncator
from layerscope.formats.onnx.weights import Weights
from layerscope.formats.source import Defect, PlainProgram, Skip, TappedProgram, ViewerCopy
from layerscope.formats.weight_files import WeightFiles


class OnnxSource:
    """`model` is a skeleton: its large tensors lie in `files`. `path` is its file, if any."""

    suffix = ".onnx"
    functions = ()

    def __init__(
        self,
        name: str,
        model: pb.ModelProto,
        files: WeightFiles,
        folder: Path | None = None,
        path: Path | None = None,
    ) -> None:
        self.name = name
        self.folder = folder
        self._model = model
        self._path = path
        self._weights = Weights(model, files)
        self._details = OnnxDetails(self._weights)
        self.graph = read_graph(model, self._details)

    @property
    def metadata(self) -> Mapping[str, str]:
        return {entry.key: entry.value for entry in self._model.metadata_props}

    @property
    def stages(self) -> Mapping[Node, Callable[[], "OnnxSource"]]:
        return {}

    @cached_property
    def defects(self) -> Sequence[Defect]:
        return find_defects(self._model, self.graph, self._details)

    def verify_unchanged(self) -> None:
        self._weights.verify_unchanged()

    def programs(self, feed: Feed) -> tuple["OnnxSource", Feed]:
        return self, feed

    def plain_program(self) -> PlainProgram:
        self._weights.verify_readable()  # The runtime must not follow a path that we refuse.
        if self._path and self._weights.external:
            return PlainProgram(Program(str(self._path)))
        model = self._copy()
        self._weights.relocate(model)
        return PlainProgram(Program(model.SerializeToString(), self._weights.folder))

    def run_on_apple(self, feed: Feed) -> NoReturn:
        raise UsageError("Apple's runtime runs Core ML models, and this one is ONNX.")

    watch_on_apple = run_on_apple

    def reopened(self, function: str | None, custom: object) -> NoReturn:
        raise UsageError("`function` and `custom` are for Core ML models, and this one is ONNX.")

    def tapped_program(self, skip: Skip, output: Value | None = None) -> TappedProgram:
        return TapWriter(self._model, self.graph, self._details, skip).build(output)

    def constant(self, value: Value) -> Array:
        return self._details.constant(value)

    def truncate(
        self, name: str, outputs: Sequence[Value], live_type: Callable[[Value], ValueType | None]
    ) -> "OnnxSource":
        model = Truncator(self._model, self.graph, self._details, outputs).build(live_type)
        return OnnxSource(name, model, self._weights.files, self.folder)

    def save(self, path: Path) -> None:
        save_model(self._model, self._weights, path)

    def viewer_copy(self) -> ViewerCopy:
        model = self._copy()
        weights: dict[str, Callable[[int], bytes]] = {}
        copies = filter(is_external, stored_tensors(model))
        for original, copy in zip(self._weights.external, copies, strict=True):
            location = f"weight-{len(weights)}"
            weights[location] = partial(self._weights.read, original)
            del copy.external_data[:]
            copy.external_data.add(key="location", value=location)
        return ViewerCopy("model.onnx", model.SerializeToString(), weights)

    def viewer_names(self) -> Mapping[Value, str]:
        return {}

    def _copy(self) -> pb.ModelProto:
        model = pb.ModelProto()
        model.CopyFrom(self._model)
        return model
