"""Run-time checks of what the types cannot prove."""
