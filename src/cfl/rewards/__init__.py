"""Rewards: simulated feedback, and the model that predicts feedback."""
