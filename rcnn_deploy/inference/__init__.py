"""Running an ONNX file."""
