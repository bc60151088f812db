"""A run of `predict` over many inputs, here or on a Ray cluster."""
