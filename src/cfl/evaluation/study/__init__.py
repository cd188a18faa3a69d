"""How a log was collected, as far as the log itself shows."""
