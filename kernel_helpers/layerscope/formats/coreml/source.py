"""An opened Core ML model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value, ValueType
from layerscope.core.program import Feed
from layerscope.core.text import names_text
from layerscope.formats.coreml import apple, features
from layerscope.formats.coreml.blobs import Store
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.edits import Editor
from layerscope.formats.coreml.interfaces import oldest_systems
from layerscope.formats.coreml.lowering.custom import Custom, keys_for
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.programs import Lowered, fixed_shapes, programs_for
from layerscope.formats.coreml.proto import copy_of
from layerscope.formats.coreml.reader import read_graph
from layerscope.formats.coreml.rules import find_defects
from layerscope.formats.coreml.saving import save_model, suffix_for
from layerscope.formats.coreml.truncate import Truncator, can_be_output
from layerscope.formats.coreml.viewer import viewer_copy, viewer_names
from layerscope.formats.source import Defect, ViewerCopy

CONVERTER = "com.github.apple.coremltools"


class CoreMLSource:
    def __init__(
        self, name: str, part: Part, store: Store, folder: Path | None, custom: Custom | None = None
    ) -> None:
        self.name = name
        self.folder = folder
        self.part = part
        self.custom = custom or {}
        self.details = CoreMLDetails(store)
        self.graph = read_graph(part, self.details)
        self.defects: Sequence[Defect] = find_defects(part, self.graph, self.details)

    @property
    def suffix(self) -> str:
        return suffix_for(self.part)

    @property
    def functions(self) -> Sequence[str]:
        return self.part.functions

    @cached_property
    def stages(self) -> Mapping[Node, Callable[[], "CoreMLSource"]]:
        entries = self.details.entries.items() if self.part.is_pipeline else ()
        return {
            node: partial(self._derived, f"{node.id} of {self.name}", entry.part)
            for node, entry in entries
            if entry.family == "stage"
        }

    def reopened(self, function: str | None, custom: Custom) -> "CoreMLSource":
        part = self.part if function is None else Part(self.part.spec, function)
        source = CoreMLSource(
            self.name, part, self.details.store, self.folder, {**self.custom, **custom}
        )
        known = {key for node in source.graph.nodes for key in keys_for(node)} if custom else set()
        if unknown := [key for key in custom if key not in known]:
            raise UsageError(f"No node has the class, name or operator {names_text(unknown)}.")
        return source

    def _derived(self, name: str, part: Part) -> "CoreMLSource":
        return CoreMLSource(name, part, self.details.store, self.folder, self.custom)

    @property
    def metadata(self) -> Mapping[str, str]:
        return dict(self.part.spec.description.metadata.userDefined)

    @property
    def producers(self) -> Mapping[str, str]:
        told = self.metadata
        source, _, version = told.get(f"{CONVERTER}.source", "").partition("==")
        found = {"coremltools": told.get(f"{CONVERTER}.version"), source: version}
        return {name: version for name, version in found.items() if name and version}

    @property
    def random_slots(self) -> Sequence[int]:
        nodes = (n for n in self.graph.nodes if n.op.startswith(("random", "categoricalDist")))
        return [len(self.graph.values) + node.index for node in nodes]

    @property
    def options(self) -> Mapping[str, Any]:
        return {"function": self.part.function if self.functions else None, "custom": self.custom}

    @property
    def versions(self) -> str:
        return oldest_systems(self.part)

    def advice(self) -> Sequence[Finding]:
        return ()

    def edited(self, edit: str, arguments: Sequence[Any]) -> "CoreMLSource":
        function = self.part.function if self.part.functions else None
        draft = self._derived(self.name, Part(copy_of(self.part.spec), function))
        getattr(Editor(draft.part, draft.graph, draft.details), edit)(*arguments)
        return self._derived(self.name, Part(draft.part.spec, function))

    def with_libraries(self, files: Sequence[Path]) -> "CoreMLSource":
        raise UsageError(
            "`libraries` are for ONNX models. Give a Core ML model `custom` functions."
        )

    def verify_unchanged(self) -> None:
        self.details.store.files.verify_unchanged()

    def programs(self, feed: Feed) -> tuple[Lowered, Feed]:
        return programs_for(self, feed)

    def constant(self, value: Value) -> Array:
        self.verify_unchanged()
        return self.details.constant(value)

    def run_on_apple(self, feed: Feed) -> dict[str, Any]:
        apple.require_mac()
        return apple.run_on_apple(self.part, self.details.store, feed)

    def watch_on_apple(self, feed: Feed) -> dict[Value, Any]:
        apple.require_mac()
        main = self.graph.main
        values = [v for n in main.steps() for v in n.writes if v and v.role == "computed"]
        # A name can stand for only one output. Those that pass between stages come first.
        ranked = sorted(values, key=lambda value: value.body is main)
        named = {v.name: v for v in ranked if can_be_output(v, self.details)}
        shown = [value for value in values if named.get(value.name) is value]
        part = self._cut(shown)
        results = apple.run_on_apple(part, self.details.store, feed)
        return {v: features.held(part.outputs[v.name], results[v.name]) for v in shown}

    def truncate(
        self, name: str, outputs: Sequence[Value], live_type: Callable[[Value], ValueType | None]
    ) -> "CoreMLSource":
        return self._derived(name, self._cut(outputs))

    def _cut(self, outputs: Sequence[Value]) -> Part:
        shapes = cache(partial(fixed_shapes, self))
        truncator = Truncator(self.details, lambda value: shapes().get(value))
        return Part(truncator.build(self.part, self.graph.main, outputs))

    def save(self, path: Path) -> None:
        self.verify_unchanged()
        save_model(self.part, self.details.store, path)

    def viewer_copy(self) -> ViewerCopy:
        return viewer_copy(self.part, self.details.store)

    def viewer_names(self) -> Mapping[Value, str]:
        return viewer_names(self.graph, self.details)
