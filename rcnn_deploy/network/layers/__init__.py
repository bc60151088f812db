"""The stages that have weights. Each builds its units from the table of layers."""
