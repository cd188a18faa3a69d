"""The results of a comparison, as a table, as charts and as one HTML page."""
