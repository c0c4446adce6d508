"""Machine code in this process. Calling it through ctypes releases the GIL."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from llvmlite import binding as llvm

from ..core.diagnostics import Error
from ..core.signature import ENTRY, SUPPORT, WEIGHTS
from .arrays import Array, address

TAKES_FRAME = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# llvmlite has a lock of its own, which a child of a fork must not find taken.
_LINKING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LINKING.acquire, after_in_parent=_LINKING.release, after_in_child=_LINKING.release
    )


class Linker:
    """Holds the support code, with the one thread pool that serves all programs."""

    def __init__(self, support: bytes):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The older linker may put code and constants further apart than the code can reach.
        self._jit, self._numbers = llvm.create_lljit_compiler(use_jit_link=True), count()
        self._support = self._link(support, {}, SUPPORT)
        # It is never freed, since its workers never end.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.addresses = {name: self._support[name] for name in SUPPORT}
        self.release, self.undo, self.forget = (
            TAKES_FRAME(self.addresses[f"abut_{name}"]) for name in ("release", "undo", "forget")
        )
        # It keeps the GIL, since waiting to get that back would be a time to be interrupted in.
        self.commit = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(self.addresses["abut_commit"])
        self.state_extents = self._on_integers("abut_state_extents", 3)
        self.state_get = self._on_integers("abut_state_get", 3)
        self.state_set = self._on_integers("abut_state_set", 4)
        self.truncate = self._on_integers("abut_truncate", 2)
        self.select = self._on_integers("abut_select", 3)
        self.fork = self._on_integers("abut_fork", 3)

    def _on_integers(self, name: str, count: int) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(self.addresses[name])

    def _link(self, code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> Any:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, place in imports.items():
            builder.import_symbol(name, place)
        for name in exports:
            builder.export_symbol(name)
        try:
            with _LINKING:
                return builder.link(self._jit, f"abut{next(self._numbers)}")
        except RuntimeError as error:
            raise Error(f"the program needs a function that this machine lacks: {error}") from None

    def entry(self, code: bytes, weights: Array) -> Any:
        """The program's function, which keeps its code and its weights alive."""
        library = self._link(code, {**self.addresses, WEIGHTS: address(weights)}, [ENTRY])
        function: Any = TAKES_FRAME(library[ENTRY])
        function.weights = weights
        weakref.finalize(function, _unlink, library).atexit = False
        return function


def _unlink(library: Any) -> None:
    with _LINKING:
        library.close()
