"""The function that a call enters: it reads the frame, checks it and launches kernels."""
