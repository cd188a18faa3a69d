"""Results as terminal text, as charts and as HTML pages."""
