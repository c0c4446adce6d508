"""The code that all programs share: failures, the heap, the thread pool and states."""
