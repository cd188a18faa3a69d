"""Comparing systems by their outputs for the same sources: with references, or by raters."""
