"""The xDSL plugin's entry point. It loads neither the dialect nor the MLIR bindings until asked."""

from functools import partial

from xdsl.ir import Dialect
from xdsl.universe import Universe

from .passes.driver.registry import PASSES, pass_named


def _dialect() -> Dialect:
    from .dialect import Abut

    return Abut


UNIVERSE = Universe(
    all_dialects={"abut": _dialect},
    # xDSL has a `canonicalize` of its own, which finds abut's rewrites through the ops' traits.
    all_passes={name: partial(pass_named, name) for name in PASSES if name.startswith("abut-")},
)
