"""An opened ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value, ValueType
from layerscope.core.program import Feed, Program
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.edits import Editor
from layerscope.formats.onnx.proto import is_external, pb, stored_tensors
from layerscope.formats.onnx.reader import read_graph
from layerscope.formats.onnx.rules import find_advice, find_defects
from layerscope.formats.onnx.saving import save_model
from layerscope.formats.onnx.taps import TapWriter, is_random
from layerscope.formats.onnx.truncate import Truncator
from layerscope.formats.onnx.weights import Weights
from layerscope.formats.source import (
    Defect,
    PlainProgram,
    Skip,
    TappedProgram,
    Versions,
    ViewerCopy,
)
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
        libraries: tuple[str, ...] = (),
    ) -> None:
        self._libraries = libraries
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
    def producers(self) -> Mapping[str, str]:
        name = self._model.producer_name
        return {name: self._model.producer_version} if name else {}

    @property
    def random_slots(self) -> Sequence[int]:
        nodes = (node for node in self.graph.nodes if is_random(node))
        return [value.index for node in nodes for value in node.writes if value]

    @property
    def options(self) -> Mapping[str, Any]:
        return {"libraries": self._libraries}

    @property
    def stages(self) -> Mapping[Node, Callable[[], "OnnxSource"]]:
        return {}

    @cached_property
    def defects(self) -> Sequence[Defect]:
        return find_defects(self._model, self.graph, self._details)

    @property
    def versions(self) -> Versions:
        opsets = (
            *(o for f in self._model.functions for o in f.opset_import),
            *self._model.opset_import,
        )
        named = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in opsets}
        return Versions(self._model.ir_version, named)

    def advice(self) -> Sequence[Finding]:
        return list(find_advice(self._model, self.graph))

    def edited(self, edit: str, arguments: Sequence[Any]) -> "OnnxSource":
        draft = self._derived(self.name, self._copy())
        getattr(Editor(draft._model, draft.graph, draft._details), edit)(*arguments)
        return self._derived(self.name, draft._model)

    def _derived(self, name: str, model: pb.ModelProto) -> "OnnxSource":
        return OnnxSource(name, model, self._weights.files, self.folder, None, self._libraries)

    def with_libraries(self, files: Sequence[Path]) -> "OnnxSource":
        libraries = (*self._libraries, *map(str, files))
        return OnnxSource(
            self.name, self._model, self._weights.files, self.folder, self._path, libraries
        )

    def verify_unchanged(self) -> None:
        self._weights.verify_unchanged()

    def programs(self, feed: Feed) -> tuple["OnnxSource", Feed]:
        return self, feed

    def plain_program(self) -> PlainProgram:
        self._weights.verify_readable()  # The runtime must not follow a path that we refuse.
        if self._path and self._weights.external and self._weights.are_as_named:
            return PlainProgram(Program(str(self._weights.files.own), libraries=self._libraries))
        model = self._copy()
        self._weights.relocate(model)
        content = model.SerializeToString()
        return PlainProgram(Program(content, self._weights.folder, libraries=self._libraries))

    def run_on_apple(self, feed: Feed) -> NoReturn:
        raise UsageError("Apple's runtime runs Core ML models, and this one is ONNX.")

    watch_on_apple = run_on_apple

    def reopened(self, function: str | None, custom: object) -> NoReturn:
        raise UsageError("`function` and `custom` are for Core ML models, and this one is ONNX.")

    def tapped_program(self, skip: Skip, output: Value | None = None) -> TappedProgram:
        tapped = TapWriter(self._model, self.graph, self._details, skip).build(output)
        return replace(tapped, program=replace(tapped.program, libraries=self._libraries))

    def constant(self, value: Value) -> Array:
        return self._details.constant(value)

    def truncate(
        self, name: str, outputs: Sequence[Value], live_type: Callable[[Value], ValueType | None]
    ) -> "OnnxSource":
        model = Truncator(self._model, self.graph, self._details, outputs).build(live_type)
        return self._derived(name, model)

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
