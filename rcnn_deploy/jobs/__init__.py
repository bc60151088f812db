"""The public functions, one file a job. Each is also the command of the same name."""
