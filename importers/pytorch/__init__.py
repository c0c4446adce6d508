"""PyTorch's graphs of ATen ops. Importing this package needs PyTorch, apart from most of `rules/`.

A small core of ops has rules, in `rules/`. PyTorch's own decompositions take the other ops there.
"""
