"""Scheduling: from nests and a `Target` to the plain data of `steps`."""
