"""Running a `--target cuda` file as a captured CUDA graph. It needs onnx and onnx-ir."""
