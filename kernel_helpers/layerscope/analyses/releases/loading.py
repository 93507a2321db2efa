"""Why a release of onnxruntime refuses a model or a node, and which is the oldest that does not."""

from collections.abc import Iterator
from functools import cached_property

from layerscope.analyses.causes.searches import search_cause
from layerscope.analyses.releases.table import (
    Obstacle,
    Use,
    installed,
    obstacle,
    releases,
    schema_for,
    table,
)
from layerscope.analyses.seen import Cause, Look
from layerscope.core.dtypes import dtype_text
from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.core.graph import Graph, Node, Value
from layerscope.core.text import list_text
from layerscope.formats.source import Versions

NEWEST_OPSET = 1000  # The runtime takes that for a domain that is not imported.
TYPE_NAMES = {"float32": "float", "float64": "double"}
LIBRARY = (
    "Register its library with `ls.load(model, libraries=[path])` or `--library`, and in the "
    "application too."
)


class Loading:
    def __init__(self, graph: Graph, versions: Versions, look: Look) -> None:
        self._graph, self._versions, self._look = graph, versions, look

    def _type_of(self, value: Value | None) -> str | None:
        # An input that does not fit has a finding of its own.
        seen = self._look(value) if value and value not in self._graph.main.inputs else None
        name = dtype_text(seen.dtype if seen else value.dtype if value else None)
        return TYPE_NAMES.get(name, name.replace("_", "")) or None

    def _use(self, node: Node) -> Use:
        opset = self._versions.opsets.get(node.domain, NEWEST_OPSET)
        try:
            attributes = frozenset(node.attributes)
        except ModelError:
            attributes = frozenset()
        return Use(
            f"{node.domain}:{node.op}", opset, attributes, tuple(map(self._type_of, node.reads))
        )

    @cached_property
    def _uses(self) -> dict[Use, list[Node]]:
        uses: dict[Use, list[Node]] = {}
        for node in self._graph.nodes:
            if not (node.is_constant or node.is_call):
                uses.setdefault(self._use(node), []).append(node)
        return uses

    def _blocks(self, use: Use, at: int) -> Obstacle | None:
        """A node that has run here shows what the table gets wrong, or what a library supplies."""
        ran = any(self._look(v) for node in self._uses[use][:1] for v in node.writes if v)
        found, here = obstacle(use, at), obstacle(use, installed())
        return None if found and here and ran and found.kind == here.kind else found

    def oldest(self) -> str | None:
        for at, release in enumerate(releases()):
            if not any(self.stamps(at)) and not any(self._blocks(use, at) for use in self._uses):
                return release
        return None

    def stamps(self, at: int) -> Iterator[Finding]:
        """The versions of the file that are too new for a release."""
        limits = [{"IR": own["ir"]} | own["opsets"] for own in table()["limits"]]
        for key, version in ({"IR": self._versions.ir} | dict(self._versions.opsets)).items():
            if key in limits[at] and version > limits[at][key]:
                what = "IR version" if key == "IR" else f"{key} opset".strip()
                able = [r for r, own in zip(releases(), limits, strict=True) if version <= own[key]]
                message = (
                    f"The model has {what} {version}, and onnxruntime {releases()[at]} reads up "
                    f"to {limits[at][key]}."
                )
                upgrade = f"Install onnxruntime {able[0]} or later, or export" if able else "Export"
                fix = f"{upgrade} the model with {what} {limits[at][key]}."
                yield Finding("model-refused", message, fix)

    def refused(self, at: int) -> Iterator[tuple[list[Node], Cause]]:
        """Each fault once, with all the nodes that have it."""
        faults: dict[tuple[str, Obstacle], tuple[Use, list[Node]]] = {}
        for use, nodes in self._uses.items():
            if found := self._blocks(use, at):
                faults.setdefault((use.operator, found), (use, []))[1].extend(nodes)
        for (_, found), (use, nodes) in faults.items():
            yield nodes, self._cause(nodes[0], use, found, at)

    def cause(self, node: Node) -> Cause | None:
        """For a node that the installed runtime has refused."""
        use = self._use(node)
        found = obstacle(use, installed())
        return self._cause(node, use, found, installed()) if found else search_cause(node)

    def _cause(self, node: Node, use: Use, found: Obstacle, at: int) -> Cause:
        runtime, about = f"onnxruntime {releases()[at]}", found.about
        later = [releases()[n] for n in range(at + 1, len(releases())) if obstacle(use, n) != found]
        upgrade = f"Install onnxruntime {later[0]} or later." if later else ""
        match found.kind:
            case "operator":
                domain = f"`{node.domain}`" if node.domain else "ONNX's own"
                is_ours = any(key.startswith(f"{node.domain}:") for key in table()["schemas"])
                fix = "Export the model without it." if is_ours and not node.domain else LIBRARY
                return Cause(
                    f"{runtime} has no operator {node.op} in the domain {domain}", upgrade or fix
                )
            case "opset":
                text = f"{node.op} exists from opset {about}, and the model imports {use.opset}"
                return Cause(text, f"Export it with opset {about} or later.")
            case "deprecated":
                text = f"{node.op} was removed in opset {about}, and the model imports {use.opset}"
                return Cause(text, "Export it again, and do not only change the opset's number.")
            case "attribute":
                return self._attribute_cause(node, use, about, at, upgrade)
            case "required":
                text = f"it lacks the attribute `{about}`, which opset {use.opset} requires"
                return Cause(
                    text, upgrade or "Add it, or import the opset that it was exported with."
                )
            case "count":
                takes = "at least {}" if about[1] > NEWEST_OPSET else "{} to {}"
                text = (
                    f"it has {len(use.types)} inputs, and in {runtime} takes {takes.format(*about)}"
                )
                return Cause(text, upgrade or "Import the opset that it was exported with.")
            case "mixed":
                sides = [
                    f"`{node.inputs[place]}` is {_familiar(use.types[place])}" for place in about
                ]
                return Cause(
                    f"{list_text(sides)}, and it needs them alike", "Cast one to the other's type."
                )
            case "type":
                text = (
                    f"{runtime} has no CPU kernel of {node.op} for {_familiar(about[0])}, "
                    f"only for {list_text(about[1])}"
                )
                return Cause(
                    text, upgrade or "Cast around this node, or export the model in float32."
                )
        text = f"{runtime} has no CPU kernel of {node.op} for opset {use.opset}"
        return Cause(
            text, upgrade or "Export it with another opset, or run it on another provider."
        )

    def _attribute_cause(self, node: Node, use: Use, name: str, at: int, upgrade: str) -> Cause:
        schema = schema_for(use, at) or {}
        if name in (port for port, _ in schema["inputs"]):
            text = (
                f"in opset {use.opset}, {node.op} takes `{name}` as an input, not as an attribute"
            )
            return Cause(
                text, "Make it an input, or import the opset that the model was exported with."
            )
        known = list_text(f"`{own}`" for own in schema["attributes"])
        text = f"onnxruntime {releases()[at]} does not know its attribute `{name}`"
        text += f", only {known}" if known else ""
        return Cause(text, upgrade or "Remove it, or import the opset that it was exported with.")


def _familiar(name: str | None) -> str:
    return {"float": "float32", "double": "double (float64)"}.get(name or "", name or "")
