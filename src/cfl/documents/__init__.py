"""Translators' files: segments that can be read, and written back with new targets."""
