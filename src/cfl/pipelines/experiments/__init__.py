"""The parts of `cfl experiment`: its file, its stored steps and its runs."""
