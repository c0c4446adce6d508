"""Reads the ops of a function on memrefs as loop nests."""
