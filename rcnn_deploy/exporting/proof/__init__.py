"""The checks that a file must pass before it is written."""
