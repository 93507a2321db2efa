"""Parse a model without reading its weights.

The walk skips over the protobuf's fields and turns each large tensor into an external-data
reference to where its bytes already lie, in the same file.
"""

from google.protobuf.message import DecodeError

from layerscope.formats.limits import MOST_DEPTH, NodeCount
from layerscope.formats.onnx.proto import pb
from layerscope.formats.onnx.strings import parse_model
from layerscope.formats.wire_format import SIZED, Buffer, sized_fields, varint

LARGE = 4096
LARGE_FOR_A_LIST = 1 << 20

# For each message on the way to a weight, the fields that lead on. Only a Constant's tensor may
# move: other operators read their attributes in place.
LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
    "constant": {5: "constant's attribute"},
    "constant's attribute": {5: "tensor"},
}
OP_TYPE = pb.NodeProto.OP_TYPE_FIELD_NUMBER
RAW_DATA = pb.TensorProto.RAW_DATA_FIELD_NUMBER
# Packed floats have the bytes that raw_data would have.
AS_IF_RAW: dict[int, int] = {
    pb.TensorProto.FLOAT: pb.TensorProto.FLOAT_DATA_FIELD_NUMBER,
    pb.TensorProto.DOUBLE: pb.TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}


def parse_skeleton(data: Buffer, location: str) -> pb.ModelProto:
    """The model in `data`, whose large tensors point into the file `location`."""
    try:
        content = _strip(data, 0, len(data), "model", location, depth=0)
    except IndexError:
        raise DecodeError("it ends in the middle of a field") from None
    return parse_model(content)


def may_move(tensor: pb.TensorProto, size: int) -> bool:
    """The runtime's shape inference has to read small tensors, and lists such as Split's sizes."""
    is_list = len(tensor.dims) < 2 and tensor.data_type in (tensor.INT64, tensor.INT32)
    return size >= (LARGE_FOR_A_LIST if is_list else LARGE)


def point_to(tensor: pb.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    tensor.data_location = pb.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _strip(data: Buffer, start: int, end: int, message: str, location: str, depth: int) -> bytes:
    if depth > MOST_DEPTH:
        raise DecodeError("too many levels of nesting")
    if message == "tensor":
        return _strip_tensor(data, start, end, location)
    if message == "node" and _is_constant(data, start, end):
        message = "constant"
    parts, copied, nodes = [], start, NodeCount()
    for number, head, first, last in sized_fields(data, start, end, 0):
        inner = LEADS_TO[message].get(number)
        if inner == "node":
            nodes.add(1)
        if inner and last - first >= LARGE:
            content = _strip(data, first, last, inner, location, depth + 1)
            parts += [data[copied:head], varint(number << 3 | SIZED), varint(len(content))]
            parts.append(content)
            copied = last
    return b"".join([*parts, data[copied:end]])


def _is_constant(data: Buffer, start: int, end: int) -> bool:
    fields = sized_fields(data, start, end, 0)
    return any(n == OP_TYPE and data[first:last] == b"Constant" for n, _, first, last in fields)


def _strip_tensor(data: Buffer, start: int, end: int, location: str) -> bytes:
    large = list(sized_fields(data, start, end, LARGE))
    if len(large) == 1:
        number, head, first, last = large[0]
        tensor = pb.TensorProto.FromString(data[start:head] + data[last:end])
        stored_elsewhere = tensor.external_data or tensor.float_data or tensor.double_data
        is_raw = number in (RAW_DATA, AS_IF_RAW.get(tensor.data_type))
        if is_raw and not stored_elsewhere and may_move(tensor, last - first):
            point_to(tensor, location, first, last - first)
            return tensor.SerializeToString()
    return data[start:end]
