"""Rewrites of the plain graph, by target and precision."""
