"""What every other package shares: the spec, the ONNX contract, results, images and errors."""
