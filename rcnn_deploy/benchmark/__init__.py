"""Timing and its reports."""
