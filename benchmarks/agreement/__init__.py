"""Whether our results equal other tools'."""
