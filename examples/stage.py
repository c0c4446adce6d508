"""Uses abut as one stage of another compiler: tensors in, memrefs out, diagnostics as data."""

from pathlib import Path

import abut

text = Path(__file__).with_name("scale.mlir").read_text()
print(abut.lower(text, "buffers").text)

failed = abut.lower(text.replace("dim(1)", "dim(0)"), "buffers")
for diagnostic in failed.diagnostics:
    print(f"// {diagnostic.severity} on line {diagnostic.position.line}: {diagnostic.message}")
