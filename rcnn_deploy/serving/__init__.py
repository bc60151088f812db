"""The HTTP service, and the model repository for Triton."""
