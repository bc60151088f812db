"""Pictures as their files store them, and the 8-bit RGB views of them that a network sees."""
