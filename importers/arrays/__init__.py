"""A small array language that builds IR, in which an importer's rules are a few lines each.

Each file uses only those before it: builder, dtypes, scalars, symbols, sizes, checks, lifting,
tensors, nests, views, control, functions.
"""
