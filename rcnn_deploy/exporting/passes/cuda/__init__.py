"""Rewrites for `--target cuda`."""
