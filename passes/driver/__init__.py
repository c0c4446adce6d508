"""The unit of compilation, the names of the passes, and the orders in which they run."""
