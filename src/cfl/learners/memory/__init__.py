"""Fitting and judging a memory of corrections, which stands in front of any other learner."""
