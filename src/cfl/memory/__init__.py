"""What editors did to earlier outputs, and when doing it again pays."""
