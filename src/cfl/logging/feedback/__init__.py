"""Feedback other than a rating. Each kind has one file, and one line in the registry."""
