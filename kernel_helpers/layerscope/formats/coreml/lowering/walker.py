"""Lowering a model node by node. What cannot be lowered is lost, with all that depends on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.program import REPLAY, TAP, TAP_DOMAIN
from layerscope.core.text import count_text, list_text
from layerscope.formats.coreml.details import Argument, CoreMLDetails
from layerscope.formats.coreml.lowering import boundary, control
from layerscope.formats.coreml.lowering.binding import MALFORMED, REWRITE, call_layer, call_operator
from layerscope.formats.coreml.lowering.builder import (
    BUILDER,
    FLOAT,
    Item,
    Step,
    Table,
    Var,
    add_step,
    cast,
    constant,
)
from layerscope.formats.coreml.lowering.custom import Functions
from layerscope.formats.coreml.lowering.inference import Shape
from layerscope.formats.coreml.lowering.refusal import RefusalError, UnsupportedError
from layerscope.formats.coreml.lowering.registry import MOST_AXES
from layerscope.formats.coreml.lowering.tensors import after_guards, require, reshape, with_rank
from layerscope.formats.coreml.mil import mil_type
from layerscope.formats.coreml.operators import find_lowering
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.repairs import repair_for
from layerscope.formats.labels import label
from layerscope.formats.rules import finding_at
from layerscope.formats.source import Skip, StandIn, keys_slot

Env = dict[str, Any]  # an `Item` by name, or `None` where it is lost


class Walker:
    """With `skip`, the program is tapped."""

    def __init__(
        self, graph: Graph, details: CoreMLDetails, functions: Functions, skip: Skip | None
    ) -> None:
        self.details = details
        self.losses = 0
        self.steps: dict[Node, None] = {}
        self.refusals: dict[Node | str, Finding] = {}  # by node, or by input or output
        self.stand_ins: dict[Value, StandIn] = {}
        self.shapes: dict[Value, Shape] = {}  # as its own model holds it
        self._graph = graph
        self._functions = functions
        self._tapped = skip is not None
        self._skip = skip or Skip()
        self._exits: dict[Value, Callable[[Item], Item]] = {}
        self._doubts: list[tuple[Var, list[Node]]] = []

    def model(self, part: Part, body: Body, given: Env) -> Env:
        """Returns the outputs, and the new states."""

        def cross(side: Callable[[Part, str, Item], Item], name: str, item: Item | None) -> Any:
            try:
                return None if item is None else side(part, name, item)
            except RefusalError as refusal:
                if body.owner:
                    raise
                message = f"`{name}` does not fit the model's own declaration: {refusal.cause}."
                self.refusals[name] = Finding("model-refused", message, REWRITE)

        env = {name: cross(boundary.entering, name, item) for name, item in given.items()}
        if part.is_network or part.is_program:
            for name, value in zip(part.outputs, body.outputs, strict=True):
                self._exits[value] = partial(boundary.leaving, part, name)
        self.run(body.nodes, env)
        results = {port.name: env.get(port.name) for port in part.interface.state}
        for name, value in zip(part.outputs, body.outputs, strict=True):
            results[name] = cross(boundary.leaving, name, self.read(value, env))
        return results

    def run(self, nodes: Sequence[Node], env: Env) -> None:
        for at, node in enumerate(nodes):
            if node.is_constant and self.details.entries[node].family == "operator":
                continue  # It is read where it is used, and most never become tensors.
            self._attempt(node, env)
            if control.may_jump(node) and env.get(control.LEFT) is not None:
                self._unless_left(nodes[at + 1 :], env)
                return

    def _unless_left(self, rest: Sequence[Node], env: Env) -> None:
        paths = [lambda _: None, lambda env: self.run(rest, env)]
        control.choose(self, env[control.LEFT], paths, env, control.written_in(rest))

    def read(self, argument: Argument, env: Env) -> Any:
        if isinstance(argument, Value):
            if argument in self._skip.values:
                return None
            if argument.role != "constant" or argument not in self.details.mil_types:
                return env.get(argument.name)
        return constant(self.details.held(argument))

    def give(self, value: Value, item: Item | None, env: Env) -> None:
        shown = self._exits[value](item) if item is not None and value in self._exits else item
        if value in self._skip.replaced and isinstance(item, Var) and isinstance(shown, Var):
            (shown,) = add_step(REPLAY, [shown], [shown.type], {"slot": value.index}, TAP_DOMAIN)
            item = cast(reshape(shown, item.sizes), item.dtype)
        env[value.name] = item
        if isinstance(item, Var):
            self.shapes[value] = item.shape
        if (
            shown is None
            or not self._tapped
            or value in self._skip.taps
            or value.role == "constant"
        ):
            return
        watched = {value.index: shown.values if isinstance(shown, Table) else shown}
        if isinstance(shown, Table):
            self.stand_ins[value] = "entries"
            watched[keys_slot(self._graph, value)] = shown.keys
        for slot, var in watched.items():
            tap = Step(TAP, [var], {"slot": slot}, label(value), domain=TAP_DOMAIN)
            BUILDER.get().scope.taps.append(tap)

    @contextmanager
    def uncertain(self, flag: Var) -> Iterator[list[Node]]:
        """On a path that may not be taken, a refused node fails only when the run gets there."""
        losses, tripped = self.losses, list[Node]()
        self._doubts.append((flag, tripped))
        try:
            yield tripped
        finally:
            self._doubts.pop()
        if tripped:
            self.losses = losses

    def _attempt(self, node: Node, env: Env) -> None:
        builder = BUILDER.get()
        outer, builder.label = builder.label, label(node)
        # Past the slots of replaced values.
        builder.replay_slot = len(self._graph.values) + node.index if self._tapped else None
        inputs: list[Any] = []
        try:
            inputs = [self.read(value, env) for value in node.reads]
            if node in self._skip.nodes or not self._lower(node, inputs, env):
                self._lose(node, env)
        except RefusalError as refusal:
            self._refuse(node, inputs, refusal, env)
        except MALFORMED as error:
            self._refuse(
                node,
                inputs,
                UnsupportedError(f"its settings do not fit together ({error})", REWRITE),
                env,
            )
        builder.label = outer

    def _lose(self, node: Node, env: Env) -> None:
        self.losses += 1
        env |= dict.fromkeys(node.outputs if node.is_call else control.written_in([node]))

    def _refuse(
        self, node: Node, inputs: Sequence[Item | None], refusal: RefusalError, env: Env
    ) -> None:
        self._lose(node, env)
        if self._doubts:
            flag, tripped = self._doubts[-1]
            tripped.append(node)
            self.steps[node] = None
            require(flag & ~flag, refusal.cause)
            return
        arrived = [boundary.item_text(item) for item in inputs if item is not None]
        got = f"gets {list_text(arrived)} and " if arrived else ""
        message = f"{got}{refusal.outcome}: {refusal.cause}."
        repair = repair_for(node, self.details, self.shapes)
        finding = finding_at(node, refusal.code, message, refusal.fix, repair=repair)
        self.refusals.setdefault(node, finding)

    def _lower(self, node: Node, inputs: list[Any], env: Env) -> bool:
        """Whether it had the inputs that it needs."""
        entry = self.details.entries[node]
        supplied = self._functions.find(node)
        if node.is_call and not supplied:
            env |= self._stage(node, entry.part, inputs)
            return True
        if any(item is None for item in inputs):
            return False
        controls = control.CONTROL_LAYERS if entry.family == "layer" else control.CONTROL_OPERATORS
        if steer := controls.get(node.op):
            if entry.family == "operator":  # Some of its tensors may be stored in place.
                inputs = [self.read(a, env) for given in entry.arguments.values() for a in given]
            steer(self, node, inputs, env)
            results: list[Any] = [env.get(name) for name in node.outputs]
        else:
            results = supplied(inputs) if supplied else self._computed(node, inputs, env)
            cause = f"it has {count_text(len(results), 'output')}, not {len(node.writes)}"
            require(len(results) >= len(node.writes), cause, REWRITE)
            results = [
                self._typed(v, item) for v, item in zip(node.writes, results, strict=False) if v
            ]
        self.steps[node] = None
        for value, item in zip(filter(None, node.writes), after_guards(results), strict=True):
            self.give(value, item, env)
        return True

    def _computed(self, node: Node, inputs: list[Item], env: Env) -> list[Item]:
        entry = self.details.entries[node]
        part, count = entry.part, len(node.writes)
        lowering = find_lowering(node, entry.family, part)
        if entry.family == "operator":
            given = {
                name: [self.read(a, env) for a in members]
                for name, members in entry.arguments.items()
            }
            return call_operator(lowering, given, count)
        features = dict(zip(node.inputs, inputs, strict=True))
        if entry.family == "stage":
            _check_arrivals(part, features)
        extras = {"output_count": count, "part": part, "features": features}
        results = call_layer(lowering, inputs, self.details.settings(node), extras)
        return (
            [results[0][name] for name in node.outputs] if isinstance(results[0], dict) else results
        )

    def _stage(self, node: Node, part: Part, inputs: list[Any]) -> Env:
        given = dict(zip(node.inputs, inputs, strict=True))
        _check_arrivals(part, given)
        results = self.model(part, node.bodies[0], given)
        return {
            name: None if item is None else boundary.as_pixels(part.outputs.get(name), item)
            for name, item in results.items()
        }

    def _typed(self, value: Value, item: Item) -> Item:
        """A result in the dtype that Core ML holds it in."""
        assert value.producer
        entry = self.details.entries[value.producer]
        if entry.family == "stage":
            return boundary.leaving(entry.part, value.name, item)
        if value.producer.op == "classifier" or isinstance(item, Table):
            return item
        if entry.family == "operator":
            own = self.details.mil_types.get(value)
            declared = entry.part.inputs[value.name] if own is None else mil_type(own)  # A state.
            return cast(item, declared.dtype or item.dtype)
        require(
            item.rank <= MOST_AXES,
            f"its result has rank {item.rank}, and a network allows {MOST_AXES}",
        )
        return cast(with_rank(item, 1), FLOAT)


def _check_arrivals(part: Part, given: Mapping[str, Item | None]) -> None:
    for name, item in given.items():
        if item is not None and name in part.inputs:
            boundary.check_arrival(part, name, item)
