"""Importing a file of rules adds them to the table."""

from . import indexing, pointwise, products, reductions, searching, views, windows
from .table import RULES, Call

__all__ = [
    "RULES",
    "Call",
    "indexing",
    "pointwise",
    "products",
    "reductions",
    "searching",
    "views",
    "windows",
]
