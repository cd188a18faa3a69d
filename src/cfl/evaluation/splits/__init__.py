"""Which rows may teach a model, and which may judge it."""
