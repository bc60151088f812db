"""From a Keras network to a checked ONNX file."""
