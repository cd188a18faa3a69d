"""From those sums to intervals, and to whether a target beats what runs today."""
