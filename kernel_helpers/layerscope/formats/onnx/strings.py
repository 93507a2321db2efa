"""Strings that are not UTF-8, for which protobuf would hand out bytes."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.formats.onnx.proto import pb

# These change no result, so they may lose a character.
REMARKS = ("doc_string", "metadata_props", "producer_name", "producer_version", "denotation")


def parse_model(content: bytes) -> pb.ModelProto:
    """Mends remarks, and refuses a model with any other such string."""
    try:
        _strict_model().FromString(content)
    except (DecodeError, UnicodeDecodeError):
        _visit(model := pb.ModelProto.FromString(content), is_remark=False)
        return model
    return pb.ModelProto.FromString(content)


@cache
def _strict_model() -> Any:
    """The same messages as proto3, whose parser checks strings far sooner than a walk could."""
    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _visit(message: Any, is_remark: bool) -> None:
    for field, value in message.ListFields():
        may_mend = is_remark or field.name in REMARKS
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _visit(inner, may_mend)
        elif field.type == field.TYPE_STRING:
            for text in [value] if isinstance(value, str | bytes) else value:
                if isinstance(text, bytes) and may_mend:
                    setattr(message, field.name, text.decode(errors="replace"))
                elif isinstance(text, bytes):
                    fault = f"The name {text!r:.80} is not UTF-8 text, as ONNX requires."
                    fix = "Export the model with UTF-8 or ASCII names."
                    raise ModelError(Finding("bad-name", fault, fix))
