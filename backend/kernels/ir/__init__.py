"""The kernel IR: what is computed, apart from how it is scheduled."""
