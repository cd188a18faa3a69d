"""One file for each format that `cfl import` reads."""
