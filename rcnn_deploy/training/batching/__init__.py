"""From a dataset to augmented batches with their anchor targets."""
