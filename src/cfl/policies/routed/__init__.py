"""Policies that draw one of several engines for a request, and call it."""
