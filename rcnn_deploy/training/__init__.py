"""Targets, losses, the input pipeline and the training loop."""
