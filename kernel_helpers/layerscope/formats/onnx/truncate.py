"""A model cut down to what some tensors need."""

from collections.abc import Callable, Sequence

from layerscope.core.dtypes import CODES
from layerscope.core.graph import Graph, Node, Value, ValueType
from layerscope.core.names import NamePool
from layerscope.core.order import upstream
from layerscope.formats.onnx.details import OnnxDetails, read_type
from layerscope.formats.onnx.proto import pb
from layerscope.formats.onnx.writer import Writer
from layerscope.runtime import engine

KEPT_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


class Truncator(Writer):
    def __init__(
        self, original: pb.ModelProto, graph: Graph, details: OnnxDetails, outputs: Sequence[Value]
    ) -> None:
        super().__init__(original, graph, details)
        self._outputs = outputs
        self._needed = upstream(outputs)
        self._node_names = NamePool()

    def keeps(self, node: Node) -> bool:
        return node.body.level is not self.graph.main or not self._needed.isdisjoint(node.writes)

    def node_name(self, node: Node) -> str:
        return self._node_names.claim(node.id if node.body.kind == "function" else node.name)

    def build(self, live_type: Callable[[Value], ValueType | None]) -> pb.ModelProto:
        model, main = self.start_model(), self.graph.main
        for field in KEPT_FIELDS:
            if value := getattr(self.original, field):
                setattr(model, field, value)
        model.metadata_props.extend(self.original.metadata_props)
        steps = self.write_steps(model.graph, main)
        self.used.update(self._outputs)
        self.write_inputs(model.graph, main, self._needed.intersection(main.inputs))
        if {t.name for t in model.graph.initializer} - {port.name for port in model.graph.input}:
            model.ir_version = max(model.ir_version, 4)  # Before that, each had to be an input.
        self.write_types(model.graph, (v for node in steps for v in node.writes if v))

        model = pb.ModelProto.FromString(engine.infer_types(model.SerializeToString()))
        for typed in model.graph.value_info:
            for size in typed.type.tensor_type.shape.dim:
                if size.dim_param.startswith("unk__"):  # Inference's name for "I do not know".
                    size.Clear()
        inferred = {info.name: info for info in model.graph.value_info}
        for output in self._outputs:
            port = model.graph.output.add(name=self.name_of(output))
            if info := inferred.pop(port.name, None):
                port.type.CopyFrom(info.type)
            self._complete(port.type, output, live_type)
        remaining = list(inferred.values())
        del model.graph.value_info[:]
        model.graph.value_info.extend(remaining)
        return model

    def _complete(
        self, port: pb.TypeProto, value: Value, live_type: Callable[[Value], ValueType | None]
    ) -> None:
        """A valid output has a dtype and a rank. Where inference gave up, a run can tell."""
        is_port = value in self.graph.main.inputs or value in self.graph.main.outputs
        info = self.details.info(value) if is_port else None
        if info and value.type.is_whole and not _is_stale(value.type, read_type(port)):
            port.CopyFrom(info.type)
        if read_type(port).is_whole:
            return
        stored = value.role != "computed"
        known = value.type if stored else live_type(value) or value.type
        if known.kind != "tensor":
            return
        if known.dtype is not None:
            port.tensor_type.elem_type = CODES[known.dtype.name]
        if known.shape is not None:
            port.tensor_type.shape.SetInParent()
            for size in known.shape:
                dimension = port.tensor_type.shape.dim.add()
                if stored and isinstance(size, int):  # A live size may hold for that run alone.
                    dimension.dim_value = size


def _is_stale(declared: ValueType, inferred: ValueType) -> bool:
    if declared.shape is None or inferred.shape is None:
        return False
    pairs = zip(declared.shape, inferred.shape, strict=False)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return differ or len(declared.shape) != len(inferred.shape)
