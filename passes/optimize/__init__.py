"""Rewrites on tensors: canonical forms, shapes, layouts and gradients."""
