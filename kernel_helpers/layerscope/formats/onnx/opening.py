"""Opening ONNX from a file, bytes or a proto."""

import mmap
from pathlib import Path

from google.protobuf.message import DecodeError

from layerscope.core.scratch import writing_scratch
from layerscope.formats.impostors import unreadable
from layerscope.formats.onnx.proto import pb
from layerscope.formats.onnx.skeleton import may_move, parse_skeleton, point_to
from layerscope.formats.onnx.source import OnnxSource
from layerscope.formats.onnx.strings import parse_model
from layerscope.formats.weight_files import WeightFiles
from layerscope.formats.wire_format import Buffer

FORMAT = "an ONNX"


def open_file(path: Path) -> OnnxSource:
    files = WeightFiles(path, path.parent)
    with open(files.own, "rb") as file:
        if not file.peek(1):
            raise unreadable(path.name, FORMAT, b"", "")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            model = _parse(data, path.name, files)
    return OnnxSource(path.name, model, files, path.parent, path)


def open_bytes(data: bytes) -> OnnxSource:
    files = WeightFiles.scratch()
    model = _parse(data, "the data", files)
    with writing_scratch():
        files.own.write_bytes(data)
    files.written()
    return OnnxSource(_name(model), model, files)


def open_proto(proto: pb.ModelProto) -> OnnxSource:
    """Copies the proto, so that later edits to it change nothing here. It may be over 2 GB."""
    if not proto.HasField("graph"):
        raise unreadable("the proto", FORMAT, b"?", "it has no graph")
    files = WeightFiles.scratch()
    model = pb.ModelProto()
    model.CopyFrom(proto)
    movable = [*model.graph.initializer]
    movable += [
        a.t for node in model.graph.node if node.op_type == "Constant" for a in node.attribute
    ]
    with writing_scratch(), open(files.own, "wb") as file:
        for tensor in movable:
            if may_move(tensor, len(content := tensor.raw_data)):
                point_to(tensor, files.own.name, file.tell(), len(content))
                file.write(content)
    files.written()
    # Parsed anew, because a proto keeps the memory of what was cleared from it.
    try:
        model = parse_model(model.SerializeToString())
    except DecodeError as error:
        raise unreadable("the proto", FORMAT, b"?", str(error)) from None
    return OnnxSource(_name(model), model, files)


def _parse(data: Buffer, label: str, files: WeightFiles) -> pb.ModelProto:
    try:
        model = parse_skeleton(data, files.own.name)
    except DecodeError as error:
        raise unreadable(label, FORMAT, data, str(error)) from None
    if not model.HasField("graph"):
        raise unreadable(label, FORMAT, data, "it has no graph")
    return model


def _name(model: pb.ModelProto) -> str:
    return model.graph.name or "model"
