"""Upstream's one-shot bufferization, and what keeps it from its faults."""
