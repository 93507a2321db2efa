"""Core ML models: read as they are, and run by lowering them to ONNX programs."""
