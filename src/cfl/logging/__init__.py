"""The feedback log: its schema, its store, and the ways into it."""
