"""What the benchmarks share: environments, processes, photos and model files."""
