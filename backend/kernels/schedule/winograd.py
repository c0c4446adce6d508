"""3x3 convolutions by Winograd's F(2x2, 3x3), with 16 multiplications for 4 outputs, not 36.

Each 4x4 patch of the input and each filter is transformed to 16 values. That leaves 16 matmuls,
whose sums are transformed back. The transforms only add, subtract and halve.

They subtract pixels from each other, so an infinity would turn into NaN, and a huge value would
drown its neighbours even under a tap of zero. A tile that holds one is computed directly.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....core.polynomial import ONE, ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import Access
from ..ir.evaluation import can_evaluate
from ..ir.expressions import Expr, Load, Reduce
from ..ir.nests import Nest, reorder_reduction
from ..ir.products import Product, combined_term
from ..ir.variables import NonNegative, Parallel, magnitude, reduced
from ..target import Target
from .binding import Binder
from .factors import packed, stored_first
from .multiplication import RegisterBlock, carrying, finishing
from .products import panel_width, with_reduction
from .steps import (
    Blocks,
    Cut,
    Define,
    Either,
    Kernel,
    OutlierTest,
    RoutineCall,
    Step,
    WinogradInput,
    WinogradOutput,
)
from .sweeps import Sweeps
from .tiling import lengths, ranges, round_up, starts
from .winograd_filters import POSITIONS, can_transform, computed_panels, constant_panels

_MOST_PATCHES, _FEWEST_PATCHES = 48, 12
"""Of one task. With fewer, each vector of the filters would be used too seldom."""
_PAD = 16
"""Elements between the 16 matrices, which keep them in different sets of the cache."""


@dataclass(frozen=True)
class Convolution:
    cuts: tuple[Cut, ...]
    """Of the other loops, the height, the width and last the panels."""
    along: str
    width: int
    has_whole_panels: bool
    taps: Access
    """The filters as they are, for the tiles that are computed directly."""


def prepare(product: Product, target: Target) -> tuple[list[Nest], Nest, Convolution] | None:
    """For such a convolution: what runs first, the nest on transformed filters, and its cuts."""
    nest, along, reduction = product.nest, product.along, product.reduction
    term = combined_term(reduction)
    if not term or term.type != "f32" or not product.rows:
        return None
    image, _ = _factors(reduction, along)
    if not isinstance(image, Load) or len(reduction.sizes) != 3 or product.columns != [along]:
        return None
    order = sorted(reduction.loops, key=lambda name: -magnitude(image.access.stride(name)))
    moving = {image.access.stride(name): name for name in product.rows}
    spatial = [moving.get(image.access.stride(name), "") for name in order[:2]]
    channels, filters = (magnitude(size) for size in (reduction.loops[order[2]], nest.loops[along]))
    patches = min(target.winograd_bytes // (POSITIONS * 4 * channels), _MOST_PATCHES)
    is_window = all(spatial) and all(reduction.loops[name] == 3 for name in order[:2])
    is_dense = image.access.stride(order[2]) == 1 and channels % target.lanes(4) == 0
    if not is_window or not is_dense or len(set(spatial)) < 2:
        return None
    is_large = product.extent(spatial) >= 4 * _FEWEST_PATCHES <= 4 * patches
    if not is_large or min(channels, filters) < target.winograd_channels:
        return None
    ordered, width = reorder_reduction(reduction, order), panel_width(filters, product, target)
    window, weights = _factors(ordered, along)
    loops = {along: nest.loops[along], **ordered.loops}
    if product.has_constant_columns and can_evaluate([weights], loops):
        before, panels = [], constant_panels(weights, loops, width)
        taps = packed([weights], {along: nest.loops[along]}, ordered.loops, width)[weights]
    elif product.extent(spatial) >= target.winograd_pixels and can_transform(weights, loops, width):
        turning, taps = stored_first(weights, loops, nest, last=along)
        filling, panels = computed_panels(taps, loops, width)
        before = [turning, replace(filling, origins=nest.origins)]
    else:
        return None
    address = Poly.of(along) * (POSITIONS * channels) + Poly.of(reduced(2)) * width
    update = e.apply("fmuladd", window, e.load(Access(panels, address)), ordered.accumulators[0])
    cuts = _cuts(product, spatial, patches, round_up(filters, width) // width, target)
    nest = with_reduction(nest, ordered.with_args((*ordered.initials, update)))
    return before, nest, Convolution(cuts, along, width, filters % width == 0, taps.access)


def _factors(reduction: Reduce, along: str) -> list[Expr]:
    """The image, and then the filters."""
    term = combined_term(reduction)
    assert term is not None
    return sorted(term.args, key=lambda factor: along in factor.names)


def _cuts(
    product: Product, spatial: list[str], patches: int, panels: int, target: Target
) -> tuple[Cut, ...]:
    loops = product.nest.loops
    height, width = (loops[name] for name in spatial)
    across = min(-(-magnitude(width) // 2), patches)
    tiles = -(-magnitude(width) // (2 * across)) * -(-magnitude(height) // (patches // across * 2))
    others = [name for name in loops if name not in (*spatial, product.along)]
    tiles *= product.extent(others)
    # With few tiles, threads divide the filters too, and each transforms the input for itself.
    is_even = tiles % target.threads == 0 or tiles >= 4 * target.threads
    block = panels if is_even else -(-panels // target.threads)
    return (
        *(Cut(name, loops[name], ONE) for name in others),
        Cut(spatial[0], height, Poly.of(4 * patches), width + 1, 2),
        Cut(spatial[1], width, Poly.of(2 * patches), ONE, 2),
        Cut("panels", Poly.of(panels), Poly.of(block)),
    )


def bind(nest: Nest, convolution: Convolution, binder: Binder) -> tuple[Nest, Convolution]:
    cuts = [replace(cut, extent=binder.fresh(cut.extent)) for cut in convolution.cuts]
    cuts[-3:] = [
        replace(cut, block=binder.fresh(cut.block), share=binder.fresh(cut.share))
        for cut in cuts[-3:]
    ]
    nest = binder.nest(nest)
    return nest, replace(convolution, cuts=tuple(cuts), taps=binder.access(convolution.taps))


def winograd_kernel(nest: Nest, convolution: Convolution, target: Target) -> Kernel:
    sweeps, (reduction,), lanes = Sweeps(target), nest.reductions, target.lanes(4)
    (*_, down, across, panels), along, width = (
        convolution.cuts,
        convolution.along,
        convolution.width,
    )
    cuts = {cut.name: cut for cut in convolution.cuts[:-1]}
    image, filters = (each.access for each in e.loads(reduction.updates))
    channels, patches, half_width = (
        reduction.sizes[2],
        NonNegative("patches"),
        NonNegative("half_width"),
    )
    halves = [e.apply("shrui", e.index(cut.length + 1), 1) for cut in (down, across)]
    sizes = [Define(half_width, halves[1]), Define(patches, e.apply("muli", *halves))]
    extents = {"rows": down.length, "columns": across.length}

    inputs = Access(sweeps.scratch("f32", target.winograd_bytes // 4 + POSITIONS * _PAD), ZERO)
    input_pitch = Poly.of(patches) * channels + _PAD
    tile = {
        "source": image.substitute({**starts(cuts), **dict.fromkeys(reduction.loops, ZERO)}),
        "row_stride": image.stride(down.name),
        "column_stride": image.stride(across.name),
        **extents,
        "channels": channels,
    }
    spread = RoutineCall(WinogradInput(lanes), tile | {"target": inputs, "pitch": input_pitch})
    verdict, is_direct = Access(sweeps.scratch("i64", 1), ZERO), NonNegative("is_direct")
    test = RoutineCall(OutlierTest(lanes), tile | {"verdict": verdict})

    panel, position = Cut("panel", panels.length, ONE), Cut("position", Poly.of(POSITIONS), ONE)
    first, patch = (panels.start + panel.start) * width, Parallel("patch")
    product_pitch = _MOST_PATCHES * width + _PAD
    products = Access(sweeps.scratch("f32", POSITIONS * product_pitch), ZERO)
    row = inputs.moved(
        position.start * input_pitch + Poly.of(patch) * channels + Poly.of(reduced(2))
    )
    column = filters.moved(position.start * channels * width)
    update = e.apply("fmuladd", e.load(row), e.load(column), reduction.accumulators[0])
    block = RegisterBlock(along, width, {patch: Poly.of(patches)}, {reduced(2): channels}, sweeps)
    own = products.moved(position.start * product_pitch)
    tables, multiply = block.multiply(update, {along: first, reduced(2): ZERO}, own, is_packed=True)

    sums = Access(sweeps.scratch("f32", 4 * _MOST_PATCHES * width), ZERO)
    pixels = NonNegative("row_pixels")
    row_stride = Poly.of(pixels) * width
    gather = {"source": products, **extents, "target": sums, "row_stride": row_stride}
    transformed = (
        Blocks((position,), (multiply,)),
        RoutineCall(WinogradOutput(product_pitch, width, lanes), gather),
    )
    direct_tables, direct = _directly(image, reduction, convolution, first, sums, sweeps)
    place = Poly.of(down.name) * row_stride + Poly.of(across.name) * width + Poly.of(along)
    length, measuring = _panel_length(nest.loops[along] - first, convolution)
    each_panel = (
        Either(Poly.of(is_direct), (direct,), transformed),
        *measuring,
        *finishing(nest, sums.moved(place), ranges(cuts) | {along: (first, length)}, sweeps),
    )
    is_odd = e.apply("andi", e.index(across.length), e.apply("xori", e.load(verdict), 1))
    steps = (
        *sizes,
        test,
        Define(is_direct, e.load(verdict)),
        # Whole patches round an odd row up.
        Define(pixels, e.apply("addi", e.index(across.length), is_odd)),
        Either(Poly.of(is_direct), (*direct_tables,), (spread, *tables)),
        Blocks((panel,), each_panel),
    )
    return Kernel("winograd", convolution.cuts, steps, nest.count * Poly.product(reduction.sizes))


def _directly(
    image: Access,
    reduction: Reduce,
    convolution: Convolution,
    first: Poly,
    sums: Access,
    sweeps: Sweeps,
) -> tuple[list[Step], Step]:
    """The steps that tabulate a tile's pixels, and the one that sums the panel at `first`."""
    along, width = convolution.along, convolution.width
    cuts = {cut.name: cut for cut in convolution.cuts[:-1]}
    pixels = {cut.name: cut.length for cut in convolution.cuts[-3:-1]}
    *window, (channel, channels) = reduction.loops.items()
    depth = {name: Cut(name, size, ONE) for name, size in window}
    depth[channel] = Cut(channel, channels, channels)
    update = e.apply("fmuladd", e.load(image), e.load(convolution.taps), reduction.accumulators[0])
    block = RegisterBlock(along, width, pixels, lengths(depth), sweeps)
    tables, multiply = block.multiply(update, {**starts(cuts | depth), along: first}, sums)
    taps = tuple(depth.values())
    carry = carrying(sums, Poly.product(pixels.values()) * width, taps, sweeps)
    return tables, Blocks(taps, (multiply, *carry))


def _panel_length(left: Poly, convolution: Convolution) -> tuple[Poly, list[Define]]:
    if convolution.has_whole_panels:
        return Poly.of(convolution.width), []
    length: Expr = e.apply("minsi", e.index(left), convolution.width)
    return Poly.of(NonNegative("filters")), [Define(NonNegative("filters"), length)]
