"""Rewrites for `--target cpu`."""
