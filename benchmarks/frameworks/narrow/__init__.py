"""Each judge's variants: networks that are narrow enough for tests to run."""
