"""What each command gives back, and how that reads as text."""
