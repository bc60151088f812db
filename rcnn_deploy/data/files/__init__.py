"""A dataset's files: finding them, telling their format and parsing them."""
