"""Bringing a serving system's own records into a log."""
