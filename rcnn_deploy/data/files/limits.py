"""What a dataset may hold. Each limit is well above real use and is listed in docs/limits.md."""

MAX_JSON_BYTES = 2 * 1024**3
MAX_TEXT_BYTES = 64 * 1024**2
MAX_YAML_BYTES = 1024**2
MAX_OBJECTS = 10_000
# One georeferenced picture may show a whole town.
MAX_MAP_OBJECTS = 200_000
MAX_POINTS = 100_000
# Rasterising takes about 80 bytes for each pixel of outline.
MAX_OUTLINE_PIXELS = 2_000_000
MAX_COORDINATE = 1_000_000
MAX_NAME_LENGTH = 500
