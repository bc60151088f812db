"""Average precision, and agreement between two sets of detections."""
