"""Emission: from a schedule to the text of functions in the LLVM dialect."""
