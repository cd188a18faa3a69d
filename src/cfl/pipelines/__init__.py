"""One module a command, each a function of one settings object."""
