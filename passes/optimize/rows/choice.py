"""Chooses the chains that run in strips, and the height of their strips."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from .chains import Chain, ChainFinder
from .costs import LEAST_SAVED_BYTES, LEAST_SAVED_SHARE, PRICE_OF_WORK, RUNG, STRIP_COUNTS
from .liveness import Liveness


class _Plan(NamedTuple):
    chains: list[Chain]
    peak: float
    extra_work: float
    """As a share of all work."""


def longest(finder: ChainFinder, rows: int) -> list[Chain]:
    """All the chains that there are, as long as they can be."""
    chosen: list[Chain] = []
    for end in reversed(finder.ends):
        if not chosen or finder.model.position[end] < chosen[-1].positions.start:
            chosen += list(finder.ending_in(end, [rows]))[-1:]
    return [replace(chain, row_elements=0) for chain in chosen]


def best(finder: ChainFinder, free_work: float, limit: int, most_work: float) -> list[Chain]:
    """The chains that are worth their work. If those pass a `limit`, the cheapest that do not."""
    peak = finder.model.peak
    worthwhile = min(peak * (1 - LEAST_SAVED_SHARE), peak - LEAST_SAVED_BYTES)
    plans = _ever_leaner(finder, worthwhile, free_work)
    whole = _Plan([], peak, 0)
    chosen = min(plans, key=lambda x: x.peak + PRICE_OF_WORK * x.extra_work * peak, default=whole)
    if 0 < limit < chosen.peak:
        for plan in _ever_leaner(finder, chosen.peak * RUNG, most_work):
            if (chosen := plan).peak <= limit:
                break
    return chosen.chains


def _ever_leaner(finder: ChainFinder, limit: float, most_work: float) -> Iterator[_Plan]:
    model = finder.model
    if limit < 1 or not (work := sum(map(model.work_of, model.steps))):
        return
    candidates: list[Chain] = []
    for end, d in finder.ends.items():
        height = model.shape(end.results[0])[d]
        if heights := sorted({-(-height // count) for count in STRIP_COUNTS} - {0, height}):
            candidates += finder.ending_in(end, heights, work * most_work)
    planner = _StripPlanner(model, candidates)
    while limit >= 1 and (chains := planner.within(limit)) is not None:
        if (extra := sum(each.extra_work for each in chains) / work) > most_work:
            return
        yield _Plan(chains, limit, extra)
        limit *= RUNG


class _StripPlanner:
    """Finds the chains with the least extra work that keep memory within ever lower limits."""

    def __init__(self, model: Liveness, candidates: list[Chain]):
        self.model = model
        possible = {
            op for chain in {x.positions: x for x in candidates}.values() for op in chain.dimensions
        }

        def need(op: Operation, live: set[SSAValue]) -> int:
            return model.with_reserved(live, set(model.reserved_at[op]) - possible)

        self._needs = [
            need(op, model.needed_by(op)) if op in model.steps else 0 for op in model.ops
        ]
        self._candidates: dict[int, list[tuple[Chain, float]]] = defaultdict(list)
        """The chains that end before each position, with the bytes that each needs."""
        wholes: dict[range, int] = {}
        for chain in candidates:
            if (whole := wholes.get(chain.positions)) is None:
                whole = wholes[chain.positions] = need(model.ops[chain.positions[-1]], chain.whole)
            self._candidates[chain.positions.stop].append((chain, whole + chain.strip_bytes))
        self._possible = possible
        self._dissolved: set[Operation] = set()
        """The concats that must be in a chain, since they would reserve too much too early."""

    def within(self, limit: float) -> list[Chain] | None:
        while (plan := self._cheapest(limit)) is not None:
            if (concat := self._too_early(plan, limit)) is None:
                return plan
            self._dissolved.add(concat)
        return None

    def _cheapest(self, limit: float) -> list[Chain] | None:
        """The best plan if the concats that a chain could take reserved nothing."""
        plans: list[tuple[float, list[Chain]]] = [(0, [])]
        for i, op in enumerate(self.model.ops):
            fits = self._needs[i] <= limit and op not in self._dissolved
            work, plan = plans[i] if fits else (math.inf, [])
            self._candidates[i + 1] = [each for each in self._candidates[i + 1] if each[1] <= limit]
            for chain, _ in self._candidates[i + 1]:
                earlier_work, earlier = plans[chain.positions.start]
                if earlier_work + chain.extra_work < work and not self._skips_a_concat(chain):
                    work, plan = earlier_work + chain.extra_work, [*earlier, chain]
            plans.append((work, plan))
        return plans[-1][1] if plans[-1][0] < math.inf else None

    def _skips_a_concat(self, chain: Chain) -> bool:
        others = self._dissolved - chain.dimensions.keys()
        return any(self.model.position[concat] in chain.positions for concat in others)

    def _too_early(self, plan: list[Chain], limit: float) -> Operation | None:
        """The largest concat among those whose reserved memory takes the plan past `limit`."""
        model, members = self.model, {op for chain in plan for op in chain.dimensions}
        moments = [(model.ops[c.positions[-1]], c.whole, c.strip_bytes) for c in plan]
        steps = sorted(model.steps - members, key=model.position.__getitem__)
        for op, live, strips in moments + [(op, model.needed_by(op), 0) for op in steps]:
            concats = [each for each in model.reserved_at[op] if each not in members]
            if concats and model.with_reserved(live, concats) + strips > limit:
                choices = [each for each in concats if each in self._possible]
                return max(choices, key=lambda each: model.with_reserved(live, [each]))
        return None
