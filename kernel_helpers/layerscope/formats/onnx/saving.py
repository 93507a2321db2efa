"""Writing a model, with its weights, to files of its own."""

from contextlib import ExitStack
from pathlib import Path

from layerscope.core.errors import UsageError
from layerscope.core.files import written_atomically
from layerscope.formats.onnx.proto import is_external, pb, stored_tensors
from layerscope.formats.onnx.skeleton import may_move, point_to
from layerscope.formats.onnx.weights import Weights, span_of

PROTOBUF_LIMIT = 2**31 - 2**20
ALIGNMENT = 4096  # so that the runtime can map each tensor


def save_model(skeleton: pb.ModelProto, weights: Weights, path: Path) -> None:
    """One file; or, past protobuf's limit, the model and `<its name>.data`."""
    model = pb.ModelProto()
    model.CopyFrom(skeleton)
    external = list(filter(is_external, stored_tensors(model)))
    weights.verify_readable()
    size = model.ByteSize() + sum(span_of(tensor).length for tensor in external)
    data_path = path.with_name(f"{path.name}.data") if size > PROTOBUF_LIMIT else None
    for target in filter(None, (path, data_path)):
        if weights.files.holds(target):
            raise UsageError(f"`{target}` belongs to the original model. Save under another name.")

    with written_atomically(path) as model_file, ExitStack() as inner:
        data_file = data_path and inner.enter_context(written_atomically(data_path))
        for tensor in external:
            content = weights.read(tensor)
            if data_path and data_file and may_move(tensor, len(content)):
                data_file.write(bytes(-data_file.tell() % ALIGNMENT))
                point_to(tensor, data_path.name, data_file.tell(), len(content))
                data_file.write(content)
            else:
                _embed(tensor, content)
        model_file.write(model.SerializeToString())
        model_file.flush()  # Both are whole before either takes the place of an older file.


def _embed(tensor: pb.TensorProto, content: bytes) -> None:
    tensor.raw_data = content
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
