"""onnxruntime: its devices, sessions and faults."""
