"""Sharing a server's traffic among its engines, by the ratings so far."""
