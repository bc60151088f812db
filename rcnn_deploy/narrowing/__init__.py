"""Making a trained network narrower from photos alone, and teaching it the original's outputs."""
