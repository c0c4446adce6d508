"""Importing a file of rules adds them to the table."""

from . import indexing, pointwise, products, reductions, sampling, searching, views, windows  # noqa: F401
from .table import PREFERRED, RULES, Call

__all__ = ["PREFERRED", "RULES", "Call"]
