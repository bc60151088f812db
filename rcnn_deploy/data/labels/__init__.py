"""From the labels that a reader found to checked objects in upright pixels."""
