"""One thin file for each command. Heavy imports happen inside the command."""
