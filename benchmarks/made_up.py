"""Made-up models whose nodes, weights and activations can each be scaled alone."""

import numpy as np
import onnx
from models import FOLDER
from onnx import helper, numpy_helper
from PIL import Image

# Nodes, channels and a picture's side. Weights go with the square of the channels.
SIZES = {
    "Usual": (500, 256, 28),
    "10× nodes": (5000, 80, 16),
    "10× weights": (500, 810, 16),
    "10× activations": (500, 256, 89),
}
BLOCK = ["Conv", "Relu", "Neg", "Add", "Softsign"]


def folder_for(size):
    folder = FOLDER / size
    if not (folder / "photo.png").exists():
        folder.mkdir(parents=True, exist_ok=True)
        nodes, channels, side = SIZES[size]
        onnx.save(model := blocks(nodes, channels, side), folder / "a.onnx")
        core_ml_twin(model, side).save(str(folder / "a.mlmodel"))
        model.graph.node[nodes // 2 + 1].op_type = "Abs"
        onnx.save(model, folder / "b.onnx")
        random = np.random.default_rng(0)
        for name in "01":
            np.savez(folder / f"{name}.npz", t0=random.random((1, 3, side, side), np.float32))
        Image.fromarray(random.integers(0, 256, (480, 640, 3), np.uint8)).save(folder / "photo.png")
    return folder


def blocks(nodes, channels, side):
    """Residual blocks with one convolution each, twenty to a stage. One tensor is called `half`."""
    random, steps, weights = np.random.default_rng(0), [], []
    names = ["half" if at == nodes // 2 else f"t{at}" for at in range(nodes + 1)]
    for at in range(nodes):
        op, reads = BLOCK[at % 5], [names[at]]
        if op == "Conv":
            shape = (channels, channels if at else 3, 1, 1)
            weight = random.standard_normal(shape, np.float32) / np.float32(shape[1] ** 0.5)
            weights.append(numpy_helper.from_array(weight, f"w{at}"))
            reads.append(f"w{at}")
        elif op == "Add":
            reads.append(names[at - 3 if at > 3 else 1])
        name = f"/stage{at // 100}/block{at // 5}/n{at}"
        steps.append(helper.make_node(op, reads, [names[at + 1]], name))
    return model_of(steps, weights, [1, 3, side, side], [1, channels, side, side])


def model_of(steps, weights, takes, gives):
    ends = (("t0", takes), (steps[-1].output[0], gives))
    ports = ([helper.make_tensor_value_info(name, 1, shape)] for name, shape in ends)
    graph = helper.make_graph(steps, "made up", *ports, weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def core_ml_twin(model, side):
    from coremltools.models import MLModel, datatypes, neural_network

    weights = {own.name: numpy_helper.to_array(own) for own in model.graph.initializer}
    ends = [("t0", datatypes.Array(1, 3, side, side))], [(model.graph.output[0].name, None)]
    builder = neural_network.NeuralNetworkBuilder(*ends, disable_rank5_shape_mapping=True)
    for node in model.graph.node:
        name, reads, writes = node.name, list(node.input), node.output[0]
        if node.op_type == "Conv":
            weight = weights[reads[1]].transpose(2, 3, 1, 0)
            settings = (*weight.shape[2:], 1, 1, 1, 1, "valid", 1, weight, None, False)
            builder.add_convolution(name, *settings, input_name=reads[0], output_name=writes)
        elif node.op_type == "Add":
            builder.add_add_broadcastable(name, reads, writes)
        else:
            kind = "LINEAR" if node.op_type == "Neg" else node.op_type.upper()
            builder.add_activation(name, kind, reads[0], writes, params=[-1, 0])
    return MLModel(builder.spec)


def huge_model(path, layers=36, width=4096):
    """Its weights are written one by one, as they would not fit a protobuf."""
    random, steps, weights = np.random.default_rng(0), [], []
    with open(f"{path}.data", "wb") as data:
        for at in range(layers):
            weight = onnx.TensorProto(name=f"w{at}", data_type=1, dims=[width, width])
            weight.data_location = weight.EXTERNAL
            for key, value in (("location", f"{path.name}.data"), ("offset", data.tell())):
                weight.external_data.add(key=key, value=str(value))
            data.write(random.standard_normal((width, width), np.float32) / np.float32(width**0.5))
            weights.append(weight)
            steps.append(helper.make_node("MatMul", [f"t{at}", f"w{at}"], [f"t{at + 1}"]))
    onnx.save(model_of(steps, weights, [1, width], [1, width]), path)
    return path
