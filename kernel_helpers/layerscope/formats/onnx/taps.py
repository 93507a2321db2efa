"""The traced program: the model with a tap on every tensor."""

from functools import partial

from layerscope.core.dtypes import CODES
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.program import DONE, REPLAY, TAP, TAP_DOMAIN, Program
from layerscope.formats.labels import blame, label
from layerscope.formats.onnx.containers import find_containers
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.proto import pb
from layerscope.formats.onnx.reach import Reach, carried
from layerscope.formats.onnx.writer import Writer
from layerscope.formats.source import Skip, StandIn, TappedProgram

RANDOM = {
    "Bernoulli", "BiasDropout", "BitmaskDropout", "Dropout", "Multinomial", "RandomNormal",
    "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Sampling",
}  # fmt: skip
REARRANGING = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
PROBES: dict[StandIn, str] = {"length": "SequenceLength", "presence": "OptionalHasElement"}


def is_random(node: Node) -> bool:
    return node.op in RANDOM and (node.op != "Dropout" or any(node.reads[2:]))


class TapWriter(Writer):
    def __init__(self, original: pb.ModelProto, graph: Graph, details: OnnxDetails, skip: Skip):
        super().__init__(original, graph, details)
        self._skip = skip
        self._reach = Reach(graph, skip)
        self._containers = find_containers(graph)
        self._stand_ins: dict[Value, StandIn] = {}
        self._steps: list[Node] = []
        self._copies: dict[int, int] = {}

    def build(self, output: Value | None) -> TappedProgram:
        model, main = self.start_model(), self.graph.main
        model.opset_import.add(domain=TAP_DOMAIN, version=1)
        for port in self._skip.empty_sequences:
            self._add_empty_sequence(model, port)
        self.write_steps(model.graph, main)
        output_name = self.name_of(output) if output else self._add_false(model.graph, DONE)
        model.graph.output.add(name=output_name)
        self.used.update(set(self.graph.defaults) - self._reach.lost)
        fed = set(main.inputs) - self._reach.lost - self._skip.empty_sequences
        self.write_inputs(model.graph, main, fed)
        weights = self.details.weights
        weights.relocate(model)
        program = Program(model.SerializeToString(), weights.folder, copies=self._copies)
        steps = list(dict.fromkeys(self._steps))
        return TappedProgram(
            program,
            self._skip,
            output_name,
            steps,
            self._stand_ins,
            self._reach.patched,
            partial(blame, self.graph, steps),
            self._reach.widened,
        )

    def bodies(self, node: Node) -> tuple[Body, ...]:
        return self._reach.bodies(node)

    def keeps(self, node: Node) -> bool:
        return node not in self._reach.dropped

    def node_name(self, node: Node) -> str:
        return label(node)

    def write_steps(self, target: pb.GraphProto, body: Body) -> list[Node]:
        steps = super().write_steps(target, body)
        lost = self._reach.lost
        computed = [
            value
            for node in steps
            for value in node.writes
            if value and value not in lost and (value.role != "constant" or value in body.outputs)
        ]
        self.write_types(target, computed)
        # The runtime works back from the last leaf. Listed last and in reverse, each tap runs right
        # after its producer: nodes run in our order, and tensors are freed on time.
        for value in reversed([*body.inputs, *computed] if body.owner else computed):
            if value not in self._skip.taps and value not in lost:
                self._add_tap(target, value)
        return steps

    def write_node(self, target: pb.GraphProto, node: Node) -> pb.NodeProto:
        proto = super().write_node(target, node)
        self._steps.append(node)
        if node.op in REARRANGING and not node.domain and not self._skip.replaced:
            pairs = zip(node.writes[:1], node.reads, strict=False)
            self._copies |= {copy.index: own.index for copy, own in pairs if copy and own}
        draws = is_random(node)
        for at, value in enumerate(node.writes if draws or self._skip.replaced else ()):
            if value and (draws or value in self._skip.replaced):
                proto.output[at] = drawn = self.names.claim("drawn")
                self._add_custom(target, REPLAY, value, drawn).output.append(self.name_of(value))
        return proto

    def write_output(self, target: pb.GraphProto, body: Body, at: int) -> None:
        owner = body.owner
        if owner is None or at not in self._reach.patched.get(owner, ()):
            super().write_output(target, body, at)
        elif state := carried(owner).get(at):
            target.output.add(name=self.name_of(state))
        else:
            target.output.add(name=self._add_false(target, "placeholder"))

    def _add_empty_sequence(self, model: pb.ModelProto, port: Value) -> None:
        element = port.type.element
        code = CODES[element.dtype.name if element and element.dtype else "float32"]
        node = model.graph.node.add(op_type="SequenceEmpty", output=[self.name_of(port)])
        node.attribute.add(name="dtype", type=pb.AttributeProto.INT, i=code)

    def _add_false(self, target: pb.GraphProto, wanted_name: str) -> str:
        name = self.names.claim(wanted_name)
        false = pb.TensorProto(data_type=pb.TensorProto.BOOL, int32_data=[0])
        constant = target.node.add(op_type="Constant", output=[name])
        constant.attribute.add(name="value", type=pb.AttributeProto.TENSOR, t=false)
        return name

    def _add_tap(self, target: pb.GraphProto, value: Value) -> None:
        watched = self.name_of(value)
        if container := self._containers.get(value):
            if container.rows:
                self._stand_ins[value], watched = "rows", self.name_of(container.rows)
            elif container.kind == "optional" or not container.element:
                stand_in: StandIn = "presence" if container.kind == "optional" else "length"
                self._stand_ins[value] = stand_in
                probe = target.node.add(op_type=PROBES[stand_in], input=[watched])
                probe.name, watched = f"{label(value)}probe", self.names.claim("probe")
                probe.output.append(watched)
            else:
                return
        self._add_custom(target, TAP, value, watched).name = label(value)

    @staticmethod
    def _add_custom(target: pb.GraphProto, op: str, value: Value, source: str) -> pb.NodeProto:
        node = target.node.add(op_type=op, domain=TAP_DOMAIN, input=[source])
        node.attribute.add(name="slot", type=pb.AttributeProto.INT, i=value.index)
        return node
