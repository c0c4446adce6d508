"""Passes that replace what later stages do not take by what they do."""
