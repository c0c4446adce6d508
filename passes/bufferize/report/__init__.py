"""What placement did and why, as data for an explanation."""
