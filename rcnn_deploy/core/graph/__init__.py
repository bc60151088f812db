"""Reading and editing ONNX graphs, for export and for replay. It needs onnx and onnx-ir."""
