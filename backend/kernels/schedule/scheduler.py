"""Chooses a kind of kernel for each nest."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from ....core.polynomial import ONE, Poly
from ....core.signature import LaunchSite
from ..ir.buffers import ITEM_BYTES, Buffer, Role
from ..ir.expressions import DOTS, Apply, Checked, Immediate, Invariant, is_op, walk
from ..ir.footprints import ANYWHERE
from ..ir.nests import Nest
from ..ir.products import Product, products_of
from ..target import Target
from ..transforms.scope import Scope
from . import bands, products, streaming, winograd
from .bands import Band
from .binding import Binder
from .chains import Chain, with_chains
from .masks import mask_of
from .multiplication import product_kernel
from .row_blocks import in_one_block, row_cuts
from .steps import Kernel, Launch, LaunchLoop
from .thin import in_order_of_the_matrix, thin_kernel
from .visible_columns import visible_columns


@dataclass
class Scheduler:
    """Nests that differ only in what `Binder` takes out of them get one and the same kernel."""

    target: Target
    forms_bands: bool = True
    _kernels: dict[Hashable, tuple[Kernel, Poly, Poly]] = field(default_factory=dict)
    _chains: Iterator[int] = field(default_factory=count)

    def launches(self, nests: list[Nest], scope: Scope) -> list[Launch]:
        work = with_chains(nests, scope) if self.forms_bands else nests
        runs = [list(run) for _, run in groupby(work, lambda x: isinstance(x, Chain) and id(x))]
        read_later, groups = set(scope.read_elsewhere), []
        for run in reversed(runs):
            if isinstance(run[0], Chain):
                groups.append(self._in_blocks(run[0], read_later))
            else:
                groups.append(self._in_order([x for x in run if isinstance(x, Nest)], read_later))
        return [launch for group in reversed(groups) for launch in group]

    def _in_blocks(self, chain: Chain, read_later: set[Buffer]) -> list[Launch]:
        cuts = row_cuts(chain, f"block{next(self._chains)}_", self.target)
        if all(cut.is_whole for cut in cuts.values()):
            return self._in_order(chain.nests, read_later)
        before, search, used = [], [], [*chain.nests]
        longest: dict[str, Poly] = {cut.length_name: cut.longest for cut in cuts.values()}
        if not list(cuts.values())[-1].is_whole and (mask := mask_of(chain)):
            visible = visible_columns(chain, mask, cuts)
            before = [replace(each, gate=visible.gate) for each in self._helpers(visible.once)]
            (launch,) = self._helpers([visible.each_block])
            search = [replace(launch, gate=visible.gate, defines=visible.defines)]
            chain, longest = visible.chain, {**longest, **visible.longest}
            used.append(visible.each_block)
        buffers = (each.buffer for nest in used for each in (*nest.reads, *nest.writes))
        held = dict.fromkeys(buffer for buffer in buffers if buffer not in chain.pitches)
        loop = LaunchLoop(tuple(cut for cut in cuts.values() if not cut.is_whole), tuple(held))
        launches = self._in_order(in_one_block(chain, cuts), read_later)
        # What the kernels keep for one block must hold the longest.
        for buffer in (buffer for launch in launches for buffer in launch.buffers):
            buffer.count = buffer.count.substitute(longest)
        return [*before, *(replace(launch, loop=loop) for launch in (*search, *launches))]

    def _in_order(self, nests: list[Nest], read_later: set[Buffer]) -> list[Launch]:
        """It adds what the nests read to `read_later`."""
        units: list[Band | Product] = []
        for nest in nests:
            found = products_of(nest.normalize().coalesce()) if nest.reductions else []
            last = units[-1] if units and self.forms_bands else None
            can_join = isinstance(last, Band) and not any(
                map(self._is_border, (last.nests[0], nest))
            )
            if found:
                units.append(min(found, key=lambda each: products.cost(each, self.target)))
            elif (
                can_join
                and isinstance(last, Band)
                and (longer := bands.joined(last, nest, self.target))
            ):
                units[-1] = longer
            else:
                units.append(Band.of(nest))
        groups = []
        for unit in reversed(units):
            if isinstance(unit, Band):
                groups.append(self._band(unit, streaming.streamable_results(unit, read_later)))
                read_later.update(buffer for nest in unit.nests for buffer in nest.read.buffers)
            else:
                groups.append(self._product(unit))
                read_later |= unit.nest.read.buffers
        return [launch for group in reversed(groups) for launch in group]

    def _band(self, band: Band, streamed: Set[Buffer] = frozenset()) -> list[Launch]:
        band, target = bands.simplified(band, self.target), self.target
        binder = Binder(is_generic=self._is_border(band.nests[0]))
        local = Band(tuple(map(binder.nest, band.nests)), band.shared)
        plain = self._launch(
            local.nests, binder, band.shared, lambda: bands.band_kernel(local, target)
        )
        # Streaming loses on what fits the cache.
        excess = _traffic(band.nests) - target.last_level_cache
        if not streamed or binder.is_generic or (excess.constant or 1) <= 0:
            return [plain]
        stores = [
            (a, b)
            for pair in zip(band.nests, local.nests, strict=True)
            for a, b in zip(*(n.stores for n in pair), strict=True)
        ]
        pointers = frozenset(own.buffer for access, own in stores if access.buffer in streamed)
        large = self._launch(
            local.nests,
            binder,
            (band.shared, pointers),
            lambda: streaming.streaming_kernel(local, pointers, target),
        )
        return (
            _choice(excess, large, plain)
            if excess.constant or large.kernel.kind == "stream"
            else [plain]
        )

    def _is_border(self, nest: Nest) -> bool:
        """The small fills around padded temporaries come in many sizes, and share one kernel."""
        is_fill = len(nest.roots) == 1 and isinstance(nest.roots[0], Immediate | Invariant)
        is_small = (nest.count.constant or 0) < self.target.parallel_work
        return is_fill and is_small and all(b.role is Role.TEMPORARY for b in nest.written.buffers)

    def _product(self, product: Product) -> list[Launch]:
        if found := winograd.prepare(product, self.target):
            before, nest, cut = found
            nest, cut = winograd.bind(nest, cut, binder := Binder(is_generic=True))
            launch = self._launch(
                [nest], binder, cut, lambda: winograd.winograd_kernel(nest, cut, self.target)
            )
            return [*self._helpers(before), launch]
        rows = Poly.product(product.nest.loops[name] for name in product.rows)
        excess = ONE if product.has_constant_columns else rows - self.target.thin_rows
        launches = []
        if (excess.constant or 0) <= 0:
            launches += [replace(each, gate=ONE - excess) for each in self._thin(product)]
        if excess.constant is None or excess.constant > 0:
            launches += [replace(each, gate=excess) for each in self._tiled(product)]
        return launches

    def _thin(self, product: Product) -> list[Launch]:
        before, nest = in_order_of_the_matrix(product)
        nest, along = (binder := Binder()).nest(nest), product.along
        launch = self._launch([nest], binder, along, lambda: thin_kernel(nest, along, self.target))
        return [*self._helpers(before), launch]

    def _tiled(self, product: Product) -> list[Launch]:
        before, nest, tiled = products.prepare(product, self.target)
        nest, tiled = products.bind(nest, tiled, binder := Binder(is_generic=True))
        launch = self._launch(
            [nest], binder, tiled, lambda: product_kernel(nest, tiled, self.target)
        )
        return [*self._helpers(before), launch]

    def _helpers(self, nests: list[Nest]) -> list[Launch]:
        return [launch for nest in nests for launch in self._band(Band.of(nest))]

    def _launch(
        self, nests: Sequence[Nest], binder: Binder, choices: Hashable, make: Callable[[], Kernel]
    ) -> Launch:
        key = choices, *((n.sizes, *n.stores.items(), n.assertions) for n in nests)
        if key not in self._kernels:
            self._kernels[key] = make(), Poly.sum(map(_operations, nests)), _traffic(nests)
        kernel, operations, traffic = self._kernels[key]
        origins = tuple(dict.fromkeys(origin for nest in nests for origin in nest.origins))
        site = LaunchSite(kernel.kind, origins, tuple(binder.arguments), operations, traffic)
        may_fail = any(isinstance(expr, Checked) for nest in nests for expr in nest.nodes)
        return Launch(kernel, dict(binder.arguments), site, may_fail)


def _choice(condition: Poly, then: Launch, otherwise: Launch) -> list[Launch]:
    """The first if `condition` is positive."""
    if condition.constant is not None:
        return [then if condition.constant > 0 else otherwise]
    return [replace(then, gate=condition), replace(otherwise, gate=ONE - condition)]


def _traffic(nests: Sequence[Nest]) -> Poly:
    """The bytes that are read or written. Those of a gather count as often as it runs."""
    touched = {
        each.access: nest.count if ANYWHERE in each.loops else each.count
        for nest in nests
        for each in (*nest.reads, *nest.writes)
    }
    return Poly.sum(count * ITEM_BYTES[access.buffer.element] for access, count in touched.items())


def _operations(nest: Nest) -> Poly:
    def steps_in(nodes: Sequence[object]) -> int:
        steps = [expr for expr in nodes if isinstance(expr, Apply)]
        return sum(2 * DOTS.get(s.op, is_op(s, "fmuladd")) or 1 for s in steps)

    in_loops = (Poly.product(r.sizes) * steps_in(list(walk(r.updates))) for r in nest.reductions)
    return nest.count * (Poly.sum(in_loops) + steps_in(list(walk(nest.roots, into_loops=False))))
