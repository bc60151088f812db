"""Foreign weights and their settings, read into NumPy."""
