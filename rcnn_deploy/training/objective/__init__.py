"""What is minimised: ROI targets and the five losses."""
