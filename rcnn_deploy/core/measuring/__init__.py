"""Measuring objects: their shape, their size in real units, and the samples under them."""
