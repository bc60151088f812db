"""How much memory predicting and loading take."""
