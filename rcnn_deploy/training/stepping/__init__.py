"""One step of training: its devices, its precision and its optimiser."""
