"""The Keras network, one file for each stage."""
