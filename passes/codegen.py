"""Code generation: loop nests out of a function on memrefs, its entry, and the way to LLVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.threads import usable_cpus
from .driver.base import BridgedPass

if TYPE_CHECKING:
    from .driver.compilation import Compilation


@dataclass(frozen=True)
class CodegenPass(BridgedPass):
    """Compiles each public function on memrefs to the LLVM dialect, tuned for `cpu`.

    `@f` becomes `@abut_entry_f`, which takes one frame (docs/architecture.md). With `fuse=false`
    each op gets its own kernel, and with `tune=false` plain loops.
    """

    name = "abut-codegen"

    tune: bool = True
    fuse: bool = True
    cpu: str = "native"

    def run(self, unit: Compilation) -> None:
        from ..backend.kernels.target import Target
        from ..backend.lowering import generator_for, make_standalone
        from ..backend.memory.store import Store

        target = Target.named(self.cpu).for_threads(usable_cpus())
        generator, store = generator_for(unit, target, self.tune, self.fuse), Store()
        signatures = generator.generate([f"abut_entry_{name}" for name in generator.names], store)
        has_streams = any(signature.states for signature in signatures)
        make_standalone(generator.module, store.contents(), target, has_streams)
