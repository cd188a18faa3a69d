"""Policies: what turns an input into an output, and with which probability."""
