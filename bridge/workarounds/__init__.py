"""What keeps abut clear of the faults of upstream MLIR's readers, patterns and bindings.

`test/bridge/test_workarounds.py` shows the faults, and each of its tests fails once one is mended.
The safeguards against one-shot bufferization and the borrowed conversions lie beside those.
"""
