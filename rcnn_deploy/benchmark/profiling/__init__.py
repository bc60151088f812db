"""Where a graph's time goes."""
