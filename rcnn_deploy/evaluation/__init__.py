"""Average precision, the errors behind it, and agreement between two sets of detections."""
