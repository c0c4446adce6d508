"""What keeps abut clear of the faults of upstream MLIR's readers, patterns and bindings.

`test/bridge/test_workarounds.py` lists every workaround, also those that belong to one-shot
bufferization or to an importer. Its test of each fails once the fault is mended.
"""
