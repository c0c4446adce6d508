"""Loop nests in, vector code out: `ir`, then `transforms`, `schedule` and `emit`."""
