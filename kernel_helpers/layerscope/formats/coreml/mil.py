"""The types and stored values of an ML Program."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from layerscope.core.dtypes import CODES, Array, dtype_of
from layerscope.core.graph import ValueType
from layerscope.formats.coreml.blobs import LARGE, Store, Stored, unpacked
from layerscope.formats.coreml.proto import Message, enum_name, set_enum

PACKED_BITS = {"INT4": 4, "UINT1": 1, "UINT2": 2, "UINT3": 3, "UINT4": 4, "UINT6": 6}
DTYPE_NAMES = {
    **{name: "int8" if name == "INT4" else "uint8" for name in PACKED_BITS},
    "STRING": "object",
    "FLOAT8E4M3FN": "float8_e4m3fn",
    "FLOAT8E5M2": "float8_e5m2",
}


def mil_type(proto: Message) -> ValueType:
    """A list is held as one tensor, with its members along the first axis."""
    kind = proto.WhichOneof("type")
    if kind == "stateType":
        return mil_type(proto.stateType.wrappedType)
    if kind == "listType":
        member = mil_type(proto.listType.type)
        return replace(member, shape=None if member.shape is None else (None, *member.shape))
    if kind == "dictionaryType":
        pair = proto.dictionaryType
        return ValueType("map", mil_type(pair.keyType).dtype, element=mil_type(pair.valueType))
    tensor = proto.tensorType
    name = enum_name(tensor, "dataType")
    code = CODES.get(DTYPE_NAMES.get(name, name.lower()))
    shape = tuple(d.constant.size if d.HasField("constant") else None for d in tensor.dimensions)
    return ValueType(
        dtype=dtype_of(code) if code else None, shape=None if tensor.rank < 0 else shape
    )


def decode(value: Message, store: Store) -> Array | Stored:
    """Raises `ValueError` if the data does not fit its own type."""
    immediate = value.immediateValue
    if immediate.HasField("list"):
        return np.concatenate([np.ravel(decode(v, store)) for v in immediate.list.values])  # type: ignore[arg-type]
    declared = mil_type(value.type)
    if declared.dtype is None or declared.shape is None or None in declared.shape:
        raise ValueError("a constant has no fixed type")
    dtype, shape = declared.dtype, tuple(map(int, declared.shape))  # type: ignore[arg-type]
    bits = PACKED_BITS.get(enum_name(value.type.tensorType, "dataType"))
    if value.HasField("blobFileValue"):
        data = store.blob(value.blobFileValue.fileName, value.blobFileValue.offset).data
        whole = replace(data, dtype=dtype, shape=shape)
        if not bits and whole.length == data.length >= LARGE:
            return whole
        raw = data.read()
    elif (field := immediate.tensor.WhichOneof("value")) == "bytes":
        raw = np.frombuffer(immediate.tensor.bytes.values, np.uint8)
    else:
        return np.array(getattr(immediate.tensor, field or "floats").values, dtype).reshape(shape)
    if not bits:
        return raw.view(dtype).reshape(shape)
    numbers = unpacked(raw, bits, prod(shape), "little").reshape(shape)
    return (numbers << 4).view(np.int8) >> 4 if dtype == np.int8 else numbers


def operations(block: Message) -> Iterator[Message]:
    """At any depth."""
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations(inner)


def blob_references(program: Message) -> Iterator[Message]:
    blocks = (b for f in program.functions.values() for b in f.block_specializations.values())
    for operation in (operation for block in blocks for operation in operations(block)):
        inline = (b.value for argument in operation.inputs.values() for b in argument.arguments)
        for value in (*operation.attributes.values(), *inline):
            if value.HasField("blobFileValue"):
                yield value.blobFileValue


def add_cast(block: Message, name: str, dtype: str, new_name: str) -> None:
    """Make `name` the result of a cast to float32 or int32. Its other readers get `new_name`."""
    own = next(port for op in block.operations for port in op.outputs if port.name == name)
    for operation in operations(block):
        for binding in (b for argument in operation.inputs.values() for b in argument.arguments):
            if binding.name == name:
                binding.name = new_name
        for inner in operation.blocks:
            inner.outputs[:] = [new_name if output == name else output for output in inner.outputs]
    cast = block.operations.add(type="cast", outputs=[own])
    own.name = new_name
    set_enum(cast.outputs[0].type.tensorType, "dataType", dtype.upper())
    cast.inputs["x"].arguments.add(name=new_name)
    texts = (cast.inputs["dtype"].arguments.add().value, cast.attributes["name"])
    for value, text in zip(texts, (dtype.replace("float", "fp"), f"{name}_cast"), strict=True):
        set_enum(value.type.tensorType, "dataType", "STRING")
        value.immediateValue.tensor.strings.values.append(text)
