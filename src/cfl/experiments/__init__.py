"""The commands that run other commands: `experiment`, `demo` and `samples`."""
