"""The user's disk: finding inputs, guarding outputs, and writing atomically."""
