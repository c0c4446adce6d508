"""Recurrent layers: one product for the inputs of all steps, then one loop for both directions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import unify_shapes
from ...arrays.control import repeat
from ...arrays.dtypes import INT64, wide
from ...arrays.nests import Indices, cast, compute, summed
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, as_scalar, equal
from ...arrays.tensors import Tensor, empty, zeros
from ...arrays.views import narrow, reshape, transpose, unsqueeze, update
from ..table import option, rule
from .activations import ACTIVATIONS

_Cell = Callable[..., Sequence[Tensor]]
"""Takes a function that gives a step's input to the gates, and the state. Gives the next state."""


class _Layer:
    """A state is [direction, batch, unit]. Weights are [direction, gate, unit, input]."""

    def __init__(
        self,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        gates: int,
        default_activations: Sequence[str],
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        clip: float | None = None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
    ):
        choices = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        self.reversals = option("direction", direction, choices)
        self.layout, self.clip = layout, clip
        self.x, self.lengths = transpose(x, [1, 0, 2]) if layout else x, lengths
        (self.steps, batch, inputs), count = self.x.shape, len(self.reversals)
        units = r.shape[-1] if hidden_size is None else hidden_size
        unify_shapes(w.shape, [count, gates * units, inputs], "weights W")
        unify_shapes(r.shape, [count, gates * units, units], "weights R")
        if lengths:
            unify_shapes(lengths.shape, [batch], "lengths")
        self.w, self.r = (reshape(each, [count, gates, units, each.shape[2]]) for each in (w, r))
        bias = bias or zeros([count, 2 * gates * units], x.dtype)
        self.bias = reshape(bias, [count, 2, gates, units])
        self.shape, self.dtype = (count, batch, units), wide(x.dtype)
        names = activations or [*default_activations] * count
        if len(names) < count * len(default_activations):
            raise Error(
                f"has {len(names)} activations, but needs {count * len(default_activations)}"
            )
        parameters = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
        self._activations = [_activation(name, parameters) for name in names]
        self._per_direction = len(default_activations)

    def activate(self, number: int, direction: Extent, value: Scalar, clips: bool = True) -> Scalar:
        value = value.clip(-self.clip, self.clip) if clips and self.clip is not None else value
        last = number + self._per_direction * (len(self.reversals) - 1)
        first_name, first = self._activations[number]
        last_name, second = self._activations[last]
        if first_name == last_name:
            return first(value)
        return where(equal(direction, 0), first(value), second(value))

    def recur(self, start: Callable[..., Scalar], state: Tensor, gates: range) -> Tensor:
        """`start(direction, batch, gate, unit)`, plus the product of the state for these gates."""
        count, batch, units = self.shape
        weights = narrow(self.r, 1, gates.start, len(gates))
        shape = [count, batch, len(gates), units]
        begun = compute(shape, lambda d, n, g, u: start(d, n, gates.start + g, u))

        def term(at: Indices, k: Indices) -> Scalar:
            return state[*at[:2], *k] * weights[at[0], *at[2:], *k].widen()

        return summed(begun, [units], term)

    def _inputs(self, inner_biased: int | None) -> Tensor:
        """The inputs of all steps to the gates. All but `inner_biased` include both biases."""

        def bias(t: Extent, d: Extent, n: Extent, g: Extent, u: Extent) -> Scalar:
            own, recurrent = self.bias[d, 0, g, u].widen(), self.bias[d, 1, g, u].widen()
            return own + where(inner_biased is not None and equal(g, inner_biased), 0, recurrent)

        def term(at: Indices, k: Indices) -> Scalar:
            return self.x[at[0], at[2], *k].widen() * self.w[at[1], *at[3:], *k].widen()

        start = compute([self.steps, *self.shape[:2], *self.w.shape[1:3]], bias)
        return summed(start, self.x.shape[2:], term)

    def run(
        self, cell: _Cell, initial: Sequence[Tensor | None], inner_biased: int | None = None
    ) -> list[Tensor]:
        inputs = self._inputs(inner_biased)

        def step(i: Extent, outputs: Tensor, *state: Tensor) -> list[Tensor]:
            times = [self.steps - 1 - i if is_reversed else i for is_reversed in self.reversals]

            def time(d: Extent) -> Extent:
                return times[0] + d * (times[-1] - times[0])

            def within(new: Tensor, old: Tensor) -> Tensor:
                return self._within_length(time, new, old)

            updated = cell(lambda d, *at: inputs[time(d), d, *at], *state)
            shown = cast(within(updated[0], zeros(self.shape, self.dtype)), self.x.dtype)
            for d, t in enumerate(times):
                outputs = update(outputs, [t, d, 0, 0], unsqueeze(narrow(shown, 0, d, 1), 0))
            return [outputs, *map(within, updated, state)]

        outputs = empty([self.steps, *self.shape], self.x.dtype)
        outputs, *finals = repeat(self.steps, [outputs, *map(self._initial, initial)], step)
        finals = [self._final(each) for each in finals]
        if self.layout:
            outputs = transpose(outputs, [2, 0, 1, 3])
            finals = [transpose(each, [1, 0, 2]) for each in finals]
        return [outputs, *finals]

    def _within_length(self, time: Callable[[Extent], Extent], new: Tensor, old: Tensor) -> Tensor:
        """A step past the length changes nothing, so the reverse starts at the length."""
        if (lengths := self.lengths) is None:
            return new

        def element(d: Extent, n: Extent, u: Extent) -> Scalar:
            return where(as_scalar(time(d)) < lengths[n].cast(INT64), new[d, n, u], old[d, n, u])

        return compute(self.shape, element)

    def _initial(self, given: Tensor | None) -> Tensor:
        if given is None:
            return zeros(self.shape, self.dtype)
        given = transpose(given, [1, 0, 2]) if self.layout else given
        unify_shapes(given.shape, self.shape, "an initial state")
        return cast(given, self.dtype)

    def _final(self, state: Tensor) -> Tensor:
        """The last state, which is zero for an empty sequence, as in ONNX Runtime."""
        lengths, dtype = self.lengths, self.x.dtype
        if lengths is None:
            return cast(state, dtype)
        return compute(self.shape, lambda *at: where(lengths[at[1]] > 0, state[at], 0).cast(dtype))


def _activation(name: str, parameters: dict[str, Any]) -> tuple[Any, Callable[[Scalar], Scalar]]:
    """A key to compare it by, and the function. It takes the next alpha and beta that it needs."""
    formula = option("activation", name.lower(), {k.lower(): v for k, v in ACTIVATIONS.items()})
    wanted = [key for key in inspect.signature(formula).parameters if key in parameters]
    taken = {key: value for key in wanted if (value := next(parameters[key], None)) is not None}
    return (formula, taken), lambda x: formula(x, **taken)


@rule("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    layer = _Layer(x, w, r, bias, lengths, 1, ["Tanh"], **attributes)

    def cell(inputs: Callable[..., Scalar], h: Tensor) -> list[Tensor]:
        sums = layer.recur(inputs, h, range(1))
        return [compute(layer.shape, lambda d, n, u: layer.activate(0, d, sums[d, n, 0, u]))]

    return layer.run(cell, [hidden])


@rule("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int,
    **attributes: Any,
) -> list[Tensor]:
    """The gates are update, reset and candidate."""
    layer = _Layer(x, w, r, bias, lengths, 3, ["Sigmoid", "Tanh"], **attributes)

    def cell(inputs: Callable[..., Scalar], h: Tensor) -> list[Tensor]:
        sums = layer.recur(inputs, h, range(2))

        def gate(number: int, d: Extent, n: Extent, u: Extent) -> Scalar:
            return layer.activate(0, d, sums[d, n, number, u])

        if linear_before_reset:
            inner = layer.recur(lambda d, n, g, u: layer.bias[d, 1, 2, u].widen(), h, range(2, 3))
        else:
            reset = compute(layer.shape, lambda *at: gate(1, *at) * h[at])
            inner = layer.recur(inputs, reset, range(2, 3))

        def blended(d: Extent, n: Extent, u: Extent) -> Scalar:
            total, kept = inner[d, n, 0, u], gate(0, d, n, u)
            if linear_before_reset:
                total = inputs(d, n, 2, u) + gate(1, d, n, u) * total
            return (1 - kept) * layer.activate(1, d, total) + kept * h[d, n, u]

        return [compute(layer.shape, blended)]

    return layer.run(cell, [hidden], 2 if linear_before_reset else None)


@rule("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    """The gates are input, output, forget and candidate."""
    layer = _Layer(x, w, r, bias, lengths, 4, ["Sigmoid", "Tanh", "Tanh"], **attributes)
    peeps = peepholes and reshape(peepholes, [layer.shape[0], 3, layer.shape[2]])

    def cell(inputs: Callable[..., Scalar], h: Tensor, c: Tensor) -> list[Tensor]:
        sums = layer.recur(inputs, h, range(4))

        def gate(number: int, seen: Tensor, d: Extent, n: Extent, u: Extent) -> Scalar:
            total = sums[d, n, number, u]
            if peeps:
                total += peeps[d, number, u].widen() * seen[d, n, u]
            return layer.activate(0, d, total)

        def remembered(d: Extent, n: Extent, u: Extent) -> Scalar:
            taken = gate(0, c, d, n, u)
            kept = 1 - taken if input_forget else gate(2, c, d, n, u)
            return kept * c[d, n, u] + taken * layer.activate(1, d, sums[d, n, 3, u])

        def shown(*at: Extent) -> Scalar:
            return gate(1, new, *at) * layer.activate(2, at[0], new[at], clips=False)

        new = compute(layer.shape, remembered)
        return [compute(layer.shape, shown), new]

    return layer.run(cell, [hidden, memory])
