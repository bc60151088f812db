"""What the judges of MMDetection 2 and 3 share. Their networks have the same modules."""
