"""What the classes in a Python file would hold, worked out from its syntax tree alone.

Nothing in the file runs. Whatever would take running it to know is `UNKNOWN`, never a guess.
"""
