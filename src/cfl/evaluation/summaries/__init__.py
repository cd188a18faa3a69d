"""What a report shows besides the verdict: mean ratings, examples and editing effort."""
