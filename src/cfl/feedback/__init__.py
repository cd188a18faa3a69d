"""What feedback teaches: screening it, grading outputs by it, and simulating it."""
