"""Rewrites to fp16 and int8, and the calibration that guides them."""
