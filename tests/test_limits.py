"""Input past a limit is refused in a few seconds and a few hundred megabytes."""

import io
import struct
import zlib
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from builders import needs, parse
from coreml_builders import declare, network
from processes import confined

import layerscope as ls
from layerscope.formats.wire_format import varint


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def many_nodes(count):
    return b"\x08\x09" + field(7, field(1, b"") * count)


def many_small_subgraphs():
    branch = field(5, field(1, b"then_branch") + field(6, field(1, b"") * 1500) + b"\xa0\x01\x05")
    return b"\x08\x09" + field(7, field(1, field(4, b"If") + branch) * 1500)


def many_layers():
    return b"\x08\x04" + field(500, field(1, b"") * 2_000_001)


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        attribute = field(1, b"then_branch") + field(6, graph) + b"\xa0\x01\x05"
        graph = field(1, field(4, b"If") + field(5, attribute))
    return b"\x08\x09" + field(7, graph)


def nested_pipelines(depth):
    model = b"\x08\x04" + field(900, b"")
    for _ in range(depth):
        model = b"\x08\x04" + field(202, field(1, model))
    return model


def taking(*kinds):
    ports = ", ".join(f"{kind} x{at}" for at, kind in enumerate(kinds))
    return parse(f"g ({ports}) => (y) {{ y = Identity(x0) }}").SerializeToString()


def huge_optional_input():
    builder = network({"x": (3,)})
    builder.add_activation("relu", "RELU", "x", "y")
    declare(builder.spec.description.input, "h", (1 << 20, 1 << 20))
    builder.spec.description.input[1].type.isOptional = True
    return builder.spec.SerializeToString()


def zip_bomb(name):
    """It says that it holds 3 GB. The refusal must not depend on unpacking it."""
    with ZipFile(stream := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(1 << 20))
        archive.filelist[0].file_size = 3 << 30
    return stream.getvalue()


def many_members():
    with ZipFile(stream := io.BytesIO(), "w") as archive:
        for at in range(10_001):
            archive.writestr(str(at), b"")
    return stream.getvalue()


def png_of(side):
    def chunk(kind, content):
        return struct.pack(
            f">I4s{len(content)}sI", len(content), kind, content, zlib.crc32(kind + content)
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")
    )


def npy_of(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


MODELS = {
    "nodes.onnx": (lambda: many_nodes(30_000_000), "over 2,000,000 nodes"),
    "subgraphs.onnx": (many_small_subgraphs, "over 2,000,000 nodes"),
    "layers.mlmodel": (many_layers, "over 2,000,000 nodes"),
    "nested.onnx": (lambda: nested_graphs(40), "nested over 100 deep"),
    "deep.onnx": (lambda: nested_graphs(5000), "nested over 100 deep"),
    "nested.mlmodel": (lambda: nested_pipelines(2000), "nested over 100 deep"),
    "input.onnx": (lambda: taking("float[100000,100000]"), "at most 536,870,912 values"),
    "inputs.onnx": (lambda: taking(*["float[20000,20000]"] * 50), "at most 536,870,912 values"),
    "empty.onnx": (lambda: taking(f"float[0,{2**62},{2**62}]"), "at most 536,870,912 values"),
    "axes.onnx": (lambda: taking(f"float[{','.join('1' * 99)}]"), "32 axes"),
    "optional.mlmodel": (huge_optional_input, "at most 536,870,912 values"),
    "bomb.zip": (lambda: zip_bomb("a.mlmodel"), "3.0 GB, over 100 times its size"),
    "members.zip": (many_members, "over 10,000 files"),
}
INPUTS = {
    "large.png": (lambda: png_of(25_000), "over 500,000,000 pixels"),
    "larger.png": (lambda: png_of(900_000), "over 500,000,000 pixels"),
    "bomb.npz": (lambda: zip_bomb("image.npy"), "over 100 times its size"),
    "liar.npy": (lambda: npy_of((1 << 20, 1 << 20)), "Cannot read"),
}


@pytest.mark.parametrize("name", MODELS | INPUTS)
def test_a_refusal_under_a_cap(tmp_path, cnn_path, name):
    make, words = (MODELS | INPUTS)[name]
    (tmp_path / name).write_bytes(make())
    use = f"ls.load({name!r}).trace()" if name in MODELS else f"ls.load('cnn.onnx').trace({name!r})"
    [told] = confined(tmp_path, use, memory=700 << 20, file_size=10 << 20, seconds=15)
    assert words in told


def test_nesting_in_memory_is_refused_too(tmp_path):
    build = """
import onnx
from layerscope.formats.coreml.proto import Spec
graph, stage = (proto := onnx.ModelProto()).graph, (spec := Spec())
for _ in range(600):
    graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
    stage = stage.pipeline.models.add()
"""
    told = confined(tmp_path, build, "ls.load(proto)", "ls.load(spec)")
    assert ["nested over 100 deep" in line for line in told] == [True, True]


@needs("onnxruntime", "1.32")  # An older one doubles its time with each level.
def test_thirty_levels_of_subgraphs_still_run():

    inner = "r0 = Neg(x)"
    for at in range(1, 31):
        branches = (
            f"then_branch = t () => (float[1] r{at - 1}) {{ {inner} }}, "
            f"else_branch = e () => (float[1] q{at}) {{ q{at} = Abs(x) }}"
        )
        inner = f"r{at} = If(c) <{branches}>"
    model = ls.load(parse(f"g (float[1] x, bool c) => (float[1] r30) {{ {inner} }}"))
    assert model.trace({"x": [2], "c": True})["r30"].values == [-2]
