"""How well a reward model predicts the feedback."""
