"""One optimiser loop, and the objectives that it steps through."""
