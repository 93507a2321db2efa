"""ONNX's protobuf classes, without the slow `import onnx`. They are the very same classes."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as pb
else:
    _file = Path(find_spec("onnx").origin).with_name("onnx_ml_pb2.py")
    _spec = spec_from_file_location("onnx.onnx_ml_pb2", _file)
    pb = module_from_spec(_spec)
    _spec.loader.exec_module(pb)

__all__ = ["GRAPH", "is_external", "node_tensors", "pb", "stored_tensors", "subgraphs"]

GRAPH, GRAPHS = pb.AttributeProto.GRAPH, pb.AttributeProto.GRAPHS
_HOLD_NO_TENSOR = frozenset(
    getattr(pb.AttributeProto, kind)
    for kind in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")
)


def is_external(tensor: pb.TensorProto) -> bool:
    return tensor.data_location == pb.TensorProto.EXTERNAL


def subgraphs(node: pb.NodeProto) -> Iterator[tuple[str, pb.GraphProto]]:
    for attribute in node.attribute:
        if attribute.type == GRAPH:
            yield attribute.name, attribute.g
        elif attribute.type == GRAPHS:
            yield from ((f"{attribute.name}[{at}]", g) for at, g in enumerate(attribute.graphs))


def node_tensors(attributes: Iterable[pb.AttributeProto]) -> Iterator[pb.TensorProto]:
    """The tensors in these attributes, leaving out those in subgraphs."""
    for attribute in attributes:
        if attribute.type in _HOLD_NO_TENSOR:
            continue
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


def stored_tensors(model: pb.ModelProto) -> Iterator[pb.TensorProto]:
    """Every tensor that the model stores, at any depth."""
    yield from _in_graph(model.graph)
    for function in model.functions:
        yield from node_tensors(function.attribute_proto)
        yield from _in_nodes(function.node)


def _in_graph(graph: pb.GraphProto) -> Iterator[pb.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.TensorProto]:
    for node in nodes:
        if attributes := node.attribute:
            yield from node_tensors(attributes)
            for _, graph in subgraphs(node):
                yield from _in_graph(graph)
