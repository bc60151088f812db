"""Published backbones, as the first weights of a new network."""
