"""What results are written as: pictures and records."""
