"""The passes. `registry` names them all, and `pipelines` the orders in which they run."""
