"""A large picture in overlapping tiles: where they lie, and how their objects become one set."""
