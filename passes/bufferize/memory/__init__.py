"""What becomes of the allocations: they are freed, or become views of an arena."""
