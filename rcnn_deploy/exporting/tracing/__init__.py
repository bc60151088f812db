"""From the Keras network to a plain ONNX graph."""
