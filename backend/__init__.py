"""Code generation takes a function on memrefs to the LLVM dialect."""
