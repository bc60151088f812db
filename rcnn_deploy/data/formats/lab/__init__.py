"""The label files of microscopy tools. Their label images are read by `masks`."""
