"""Mask R-CNN from labelled photos to a fast, verified ONNX file."""
