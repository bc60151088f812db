"""How fast a model predicts."""
