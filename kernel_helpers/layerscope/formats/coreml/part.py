"""One model in a Core ML file: the whole of it, or a stage of a pipeline."""

from collections.abc import Iterator
from functools import cached_property

from layerscope.core.errors import ModelError, UsageError
from layerscope.core.finding import Finding
from layerscope.core.graph import ValueType
from layerscope.core.text import names_text
from layerscope.formats.coreml.features import feature_type
from layerscope.formats.coreml.proto import Message

FIRST_RELEASE = 15  # of iOS with ML Programs
RELEASES = {"CoreML5": 15, "CoreML6": 16, "CoreML7": 17, "CoreML8": 18}


class Part:
    """`function` chooses among those of an ML Program."""

    def __init__(self, spec: Message, function: str | None = None) -> None:
        self.spec = spec
        self.kind: str = spec.WhichOneof("Type") or "unknown"
        self.content: Message = getattr(spec, self.kind, None)
        self.is_network = self.kind.startswith("neuralNetwork")
        self.is_pipeline = self.kind.startswith("pipeline")
        self.is_program = self.kind == "mlProgram"
        self.has_nodes = self.is_network or self.is_pipeline or self.is_program
        described = {entry.name: entry for entry in spec.description.functions}
        self.functions = list(described)
        if function is not None and function not in (described or ["main"]):
            raise UsageError(
                f"The model has no function `{function}`, only {names_text(described or ['main'])}."
            )
        self.function: str = function or spec.description.defaultFunctionName or "main"
        self.interface = described.get(self.function, spec.description)

    @property
    def pipeline(self) -> Message:
        return self.content if self.kind == "pipeline" else self.content.pipeline

    @cached_property
    def stages(self) -> list[tuple[str, "Part"]]:
        if not self.is_pipeline:
            return []
        names = dict(enumerate(self.pipeline.names))
        models = enumerate(self.pipeline.models)
        return [(names.get(at) or f"model{at}", Part(model)) for at, model in models]

    def walk(self) -> Iterator["Part"]:
        yield self
        for _, stage in self.stages:
            yield from stage.walk()

    @cached_property
    def code(self) -> Message:
        """An ML Program's function."""
        code = self.content.functions.get(self.function)
        if code is None or code.opset not in code.block_specializations:
            message = f"The ML Program has no code for its function `{self.function}`."
            raise ModelError(Finding("not-a-model", message, "Convert the model again."))
        return code

    @property
    def block(self) -> Message:
        return self.code.block_specializations[self.code.opset]

    @cached_property
    def release(self) -> int:
        """The iOS whose definitions of the operators hold."""
        return RELEASES.get(self.code.opset, max(RELEASES.values()))

    @property
    def maps_arrays_to_rank_5(self) -> bool:
        return self.is_network and self.content.arrayInputShapeMapping == 0

    @property
    def thresholds(self) -> dict[str, float]:
        """The inputs that may replace a suppression stage's own thresholds, and those."""
        if self.kind != "nonMaximumSuppression":
            return {}
        stage = self.content
        named = {
            stage.iouThresholdInputFeatureName: stage.iouThreshold,
            stage.confidenceThresholdInputFeatureName: stage.confidenceThreshold,
        }
        return {name: number for name, number in named.items() if name}

    @cached_property
    def inputs(self) -> dict[str, ValueType]:
        """With the states, which come last."""
        defaults = {name: n for part in self.walk() for name, n in part.thresholds.items()}
        return {
            port.name: feature_type(port.type, self._stacks(port.name), defaults.get(port.name))
            for port in (*self.interface.input, *self.interface.state)
        }

    @cached_property
    def outputs(self) -> dict[str, ValueType]:
        return {port.name: feature_type(port.type) for port in self.interface.output}

    def _stacks(self, name: str) -> bool:
        readers = (stage for _, stage in self.stages if name in stage.inputs)
        first = next(readers, None)
        return first._stacks(name) if first else self.maps_arrays_to_rank_5
