"""The types of one ONNX node's results, by ONNX's own inference."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from layerscope.core.dtypes import CODES, Array, DType, dtype_of, to_stored
from layerscope.formats.coreml.lowering.refusal import RefusalError, UnsupportedError
from layerscope.formats.onnx.proto import pb

if TYPE_CHECKING:
    from layerscope.formats.coreml.lowering.builder import Var

OPSETS = {"": 20, "ai.onnx.ml": 2}
IR_VERSION = 9
MOST_READ = 64  # Inference reads only axes, sizes and the like.

Shape = tuple[int | None, ...]
Type = tuple[DType, Shape]


def type_proto(dtype: DType, shape: Shape) -> pb.TypeProto:
    proto = pb.TypeProto()
    proto.tensor_type.elem_type = CODES[dtype.name]
    proto.tensor_type.shape.SetInParent()
    for size in shape:
        proto.tensor_type.shape.dim.add(dim_value=size)
    return proto


def tensor_proto(name: str, array: Array) -> pb.TensorProto:
    tensor = pb.TensorProto(name=name, dims=array.shape, data_type=CODES[array.dtype.name])
    if array.dtype == object:
        tensor.string_data.extend(text.encode() for text in array.flat)
    else:
        tensor.raw_data = to_stored(array).tobytes()
    return tensor


@cache
def _schema(kind: str) -> Any:
    from onnx.defs import get_schema

    return get_schema(kind, OPSETS[""])


def infer(
    kind: str, inputs: "Sequence[Var | None]", attributes: Mapping[str, Any], count: int
) -> list[Type]:
    from onnx import checker, helper, shape_inference

    given = {f"input {at}": var for at, var in enumerate(inputs) if var is not None}
    names = [name if name in given else "" for name in map("input {}".format, range(len(inputs)))]
    node = helper.make_node(kind, names, [f"output {at}" for at in range(count)], **attributes)
    types = {name: type_proto(*var.type) for name, var in given.items()}
    data = {
        name: tensor_proto(name, var.value)
        for name, var in given.items()
        if var.value is not None and var.value.size <= MOST_READ
    }
    try:
        inferred = shape_inference.infer_node_outputs(_schema(kind), node, types, data)
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        raise RefusalError(re.sub(r"\[\w+\] ", "", str(error)).strip().rstrip(".")) from None
    results = [inferred[name].tensor_type for name in node.output]
    if not all(result.HasField("shape") for result in results):
        raise UnsupportedError("the rank of its result depends on the data")
    return [(dtype_of(result.elem_type), _shape(result.shape)) for result in results]


def _shape(proto: pb.TensorShapeProto) -> Shape:
    return tuple(size.dim_value if size.HasField("dim_value") else None for size in proto.dim)
