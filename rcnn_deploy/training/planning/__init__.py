"""Settings derived from the data and the machine. None of it needs TensorFlow."""
