"""What hardware asks of a slot: where it may start, and whether it may have gaps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ....core.dtypes import element_bits, element_bytes
from ....core.polynomial import Poly, row_major_strides
from ....dialect.analysis.values import element_of, spelling, walk
from ....dialect.attribute_names import CONTIGUOUS
from ...legalize.retyping import elements_in
from ..report.reasons import Cause


class Hardware(NamedTuple):
    alignment: int = 1
    """In bytes."""
    may_pack: bool = False
    """Whether a later pass may store several narrow elements in a byte. Native code does not."""

    def has_a_say(self, module: ModuleOp) -> bool:
        is_packed = any(self._bits(spelling(element)) < 8 for element in elements_in(module))
        is_asked = any(CONTIGUOUS in op.attributes for op in walk(module))
        return self.alignment > 1 or is_packed or is_asked

    def minds_offset(self, value: SSAValue) -> bool:
        return self.alignment > 1 or self._bits(spelling(element_of(value))) < 8

    def _bits(self, element: str) -> int:
        """A boolean takes a byte, as it does everywhere in upstream's lowerings."""
        bits = element_bits(element)
        return bits if self.may_pack and 1 < bits < 8 else 8 * element_bytes(element)

    def objection(
        self, value: SSAValue, offset: Poly, shape: Sequence[Poly], strides: Sequence[Poly]
    ) -> Cause | None:
        """Why `value` may not lie that many elements into an aligned buffer, at those strides."""
        bits = self._bits(spelling(element_of(value)))

        def is_multiple(elements: Poly, of_bits: int) -> bool:
            return all(factor * bits % of_bits == 0 for factor in elements.terms.values())

        if not all(is_multiple(each, 8) for each in (offset, *gaps(shape, strides))):
            return Cause.INSIDE_A_BYTE
        return None if is_multiple(offset, 8 * self.alignment) else Cause.UNALIGNED


def gaps(shape: Sequence[Poly], strides: Sequence[Poly]) -> list[Poly]:
    """The strides that differ from those of a contiguous buffer."""
    rows = zip(shape, strides, row_major_strides(shape), strict=True)
    return [stride for extent, stride, dense in rows if extent != 1 and stride != dense]
