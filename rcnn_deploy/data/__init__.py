"""Labelled photos, with one reader for each format."""
