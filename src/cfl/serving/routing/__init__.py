"""Serving several engines: drawing one for each request, and calling it."""
