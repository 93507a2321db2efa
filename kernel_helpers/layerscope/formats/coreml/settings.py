"""The parameters of a layer or stage, as plain values, with weights decoded and shaped."""

from collections.abc import Callable, Mapping, MutableSequence, Sequence
from math import prod
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.core.text import shape_text
from layerscope.formats.coreml.blobs import Store, Stored, unpacked
from layerscope.formats.coreml.proto import Message, enum_name
from layerscope.formats.wire_format import sized_fields


def _filters(p: Message, inputs: int, kernel: Sequence[int]) -> Sequence[int]:
    groups = p.nGroups or 1
    if p.isDeconvolution:
        return inputs, p.outputChannels // groups, *kernel
    return p.outputChannels, inputs, *kernel


def _filters_3d(p: Message) -> Sequence[int]:
    inputs = p.inputChannels // (1 if p.isDeconvolution else p.nGroups or 1)
    return _filters(p, inputs, (p.kernelDepth, p.kernelHeight, p.kernelWidth))


# By the start of the layer's message name, and the field. Other weights are vectors.
SHAPES: dict[tuple[str, str], Callable[[Message], Sequence[int]]] = {
    ("Convolution", "weights"): lambda p: _filters(p, p.kernelChannels, p.kernelSize or (3, 3)),
    ("Convolution3D", "weights"): _filters_3d,
    ("InnerProduct", "weights"): lambda p: (p.outputChannels, p.inputChannels),
    ("Embedding", "weights"): lambda p: (p.outputChannels, p.inputDim),
    ("EmbeddingND", "weights"): lambda p: (p.embeddingSize, p.vocabSize),
    ("BatchedMatMul", "weights"): lambda p: (
        p.weightMatrixSecondDimension,
        p.weightMatrixFirstDimension,
    ),
    ("Bias", "bias"): lambda p: p.shape,
    ("Scale", "scale"): lambda p: p.shapeScale,
    ("Scale", "bias"): lambda p: p.shapeBias,
    ("LoadConstant", "data"): lambda p: (1, 1, *p.shape),
    ("LoadConstantND", "data"): lambda p: p.shape,
    ("LayerNormalization", "gamma"): lambda p: p.normalizedShape,
    ("LayerNormalization", "beta"): lambda p: p.normalizedShape,
}
# The field that gives the length of a layer's vectors.
LENGTHS = (
    "outputVectorSize", "outputChannels", "channels", "embeddingSize",
    "weightMatrixSecondDimension",
)  # fmt: skip


def weight_shape(layer: Message, field: str) -> tuple[int, ...] | None:
    if shape := SHAPES.get((layer.DESCRIPTOR.name.removesuffix("LayerParams"), field)):
        return tuple(shape(layer))
    if field.endswith("Matrix"):
        recurs = field.lower().endswith("recursionmatrix")
        return layer.outputVectorSize, layer.outputVectorSize if recurs else layer.inputVectorSize
    return next(((getattr(layer, name),) for name in LENGTHS if hasattr(layer, name)), None)


def stored_precision(message: Message) -> str:
    """Of the first weights in a layer that are not float32."""
    if message.DESCRIPTOR.name == "WeightParams":
        return (
            "quantised"
            if message.HasField("quantization")
            else "float16" * bool(message.float16Value)
        )
    inner = (
        member
        for field, value in message.ListFields()
        if field.message_type and field.message_type.name.endswith("WeightParams")
        for member in (value if isinstance(value, MutableSequence) else [value])
    )
    return next(filter(None, map(stored_precision, inner)), "")


class Settings:
    """Each field is an attribute: an enum is its name, and an unset message or weight is `None`."""

    def __init__(self, message: Message, store: Store, layer: Message = None) -> None:
        self.message = message
        self._store = store
        self._layer = message if layer is None else layer

    @property
    def fields(self) -> list[str]:
        return list(self.message.DESCRIPTOR.fields_by_name)

    def choice(self, group: str) -> tuple[str, Any]:
        """Which field of a `oneof` is set, and its value."""
        name = self.message.WhichOneof(group)
        return name or "", name and getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.message, name)
        field = self.message.DESCRIPTOR.fields_by_name[name]
        if isinstance(value, Mapping):
            return {key: self._converted(name, member) for key, member in value.items()}
        if isinstance(value, MutableSequence):
            return [self._converted(name, m) for m in value] if field.message_type else list(value)
        is_weight = field.message_type and field.message_type.name == "WeightParams"
        if is_weight and self._switch_for(name) and not _holds_data(value):
            raise ValueError(f"it says that it has a `{name}`, and stores none")
        if field.has_presence and not self.message.HasField(name):
            return None
        return enum_name(self.message, name) if field.enum_type else self._converted(name, value)

    def _converted(self, name: str, value: Any) -> Any:
        if not hasattr(value, "DESCRIPTOR"):
            return value
        if value.DESCRIPTOR.name != "WeightParams":
            return Settings(value, self._store, self._layer)
        if not _holds_data(value) or self._switch_for(name) is False:
            return None
        shape = weight_shape(self._layer, name)
        axis = int(name == "weights" and getattr(self._layer, "isDeconvolution", False))
        return self._store.keep(_Same(value), lambda: _decoded(name, value, shape, axis))

    def _switch_for(self, name: str) -> bool | None:
        """A file may hold biases and peepholes that its switches turn off."""
        switches = getattr(self._layer, "params", self._layer)
        words = (word for word in ("Bias", "Peephole") if word.lower() in name.lower())
        fields = (f"has{word}{end}" for word in words for end in ("", "Vector", "Vectors"))
        return next((getattr(switches, own) for own in fields if hasattr(switches, own)), None)

    def plain_field(self, name: str) -> Any:
        """For people: messages as dictionaries, weights as arrays, and `None` if it is empty."""
        return _plain(getattr(self, name))


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        fields = {name: v for name in value.fields if (v := value.plain_field(name)) is not None}
        # Lists, dictionaries and a custom class's parameters come wrapped in a message each.
        is_parameter = value.message.DESCRIPTOR.name.endswith("ParamValue")
        is_wrapper = is_parameter or value.fields in (["vector"], ["map"])
        return next(iter(fields.values()), None) if is_wrapper else fields
    if isinstance(value, list):
        return list(map(_plain, value)) or None
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return value.read() if isinstance(value, Stored) else value


class _Same:
    """A message as a key. Protobuf hands out one object for it while this keeps that alive."""

    def __init__(self, message: Message) -> None:
        self.message = message

    def __hash__(self) -> int:
        return id(self.message)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.message is self.message


def _holds_data(weights: Message) -> bool:
    return bool(
        weights.floatValue or weights.float16Value or weights.rawValue or weights.int8RawValue
    )


def _decoded(name: str, weights: Message, shape: tuple[int, ...] | None, axis: int) -> Array:
    values: Array
    if weights.floatValue:
        # The packed field is the array. Going through Python's floats is a hundred times slower.
        data = weights.SerializeToString()
        _, _, start, end = next(sized_fields(data, 0, len(data), 0))
        values = np.frombuffer(memoryview(data)[start:end], "<f4")
    elif half := weights.float16Value:
        values = np.frombuffer(half, "<f2")
    else:
        values = _dequantised(weights, shape, axis)
    if shape is not None and values.size != prod(shape):
        raise ValueError(f"`{name}` holds {values.size:,} values, not {shape_text(shape)}")
    return values if shape is None else values.reshape(shape)


def _dequantised(weights: Message, shape: tuple[int, ...] | None, axis: int) -> Array:
    quantisation = weights.quantization
    bits, kind = quantisation.numberOfBits, quantisation.WhichOneof("QuantizationType")
    codes: Array = np.frombuffer(weights.rawValue, np.uint8)
    if not codes.size:
        codes = np.frombuffer(weights.int8RawValue, np.int8)
    if kind is None:  # A custom layer's own bytes.
        return codes
    if not 1 <= bits <= 8:
        raise ValueError(f"its weights have {bits} bits each")
    shape = shape or (codes.size * 8 // bits,)
    codes = unpacked(codes, bits, prod(shape), "big").reshape(shape)
    if kind == "lookupTableQuantization":
        return np.array(quantisation.lookupTableQuantization.floatValue, np.float32)[codes]
    linear = quantisation.linearQuantization
    scale, bias = (np.array(n or [0], np.float32) for n in (linear.scale, linear.bias))
    grouped = codes.reshape(prod(shape[:axis]), scale.size, -1)
    return grouped * scale[:, None] + bias[:, None]
