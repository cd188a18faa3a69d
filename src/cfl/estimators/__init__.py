"""Estimators of a policy's value: tensors in, tensors out."""
