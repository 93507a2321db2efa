"""From a Core ML graph and the shapes of its inputs to an ONNX program."""
