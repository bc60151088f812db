"""How long training takes, and what AP it reaches."""
