"""Corrections, marks and preferences as terms beside the counterfactual objective."""
