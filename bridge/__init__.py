"""Reading, writing and crossing between xDSL and upstream MLIR.

Only this package imports the MLIR bindings, and importing the package itself does not.
"""
