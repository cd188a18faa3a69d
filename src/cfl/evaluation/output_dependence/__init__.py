"""Tests of whether feedback depends on the output, and not only on the source."""
