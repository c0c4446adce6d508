"""The passes. `pipelines` names them all, and the orders in which they run."""
