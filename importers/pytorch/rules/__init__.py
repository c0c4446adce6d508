"""Importing a file of rules adds them to the table. These need no PyTorch, unlike `views`."""

from . import indexing, pointwise, products, reductions, sampling, searching, windows  # noqa: F401
from .table import PREFERRED, RULES, Call

__all__ = ["PREFERRED", "RULES", "Call"]
