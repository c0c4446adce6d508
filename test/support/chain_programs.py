"""Seeded chains of image layers. Run in strips, each must equal the reference back end.

`python test/support/chain_programs.py FIRST COUNT` runs many, between guard pages.
"""

import random
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import abut
import numpy as np
import onnx
from abut.passes.driver import pipelines
from abut.passes.optimize.rows import RowsAtATimePass
from abut.tools.opt import main
from guard_pages import guarded, guarded_workspaces
from onnx import helper, numpy_helper


class Network:
    """Each value is a name, and the channels, height and width that it has for the input."""

    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants = [], []

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return self.constants[-1].name

    def integers(self, *shape):
        return self.data.integers(-1, 2, shape).astype(np.float32)

    def node(self, kind, *inputs, count=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if count == 1 else names

    def clipped(self, name):
        """Small integers keep every sum exact."""
        return self.node("Clip", name, *(self.constant(np.float32(n)) for n in (-5, 6)))

    def window(self, image, keeps_size=False, is_pool=False):
        """The attributes of a window that fits, and the size of the result."""
        pick, attributes, size = self.random.choice, [], []
        for extent in image:
            taps, stride, dilation = pick([1, 2, 3, 3, 5]), pick([1, 1, 2, 3]), pick([1, 1, 2])
            span = (taps - 1) * dilation + 1
            low, high = (self.random.randrange(taps if is_pool else 4) for _ in range(2))
            if keeps_size or extent + low + high < span:
                stride, dilation, span = 1, 1 if is_pool else dilation, taps if is_pool else span
                high = span - 1 - (low := self.random.randrange(span))
            attributes.append(
                (taps, stride, 1 if is_pool and span == taps else dilation, low, high)
            )
            size.append((extent + low + high - span) // stride + 1)
        taps, strides, dilations, lows, highs = zip(*attributes, strict=True)
        names = "kernel_shape", "strides", "dilations", "pads"
        return dict(zip(names, (taps, strides, dilations, lows + highs), strict=True)), size

    def convolution(self, x, keeps_size=False, filters=None):
        name, channels, *image = x
        groups = 1 if filters else self.random.choice([1, 1, channels])
        filters = filters or groups * self.random.choice([1, 2] if groups > 1 else [2, 3, 8])
        window, size = self.window(image, keeps_size)
        weights = self.constant(self.integers(filters, channels // groups, *window["kernel_shape"]))
        bias = [self.constant(self.integers(filters))] * self.random.randrange(2)
        result = self.node("Conv", name, weights, *bias, group=groups, **window)
        return self.clipped(result), filters, *size

    def pooling(self, x):
        window, size = self.window(x[2:], is_pool=True)
        if max(window["dilations"]) > 1 or self.random.randrange(2):
            return self.clipped(self.node("MaxPool", x[0], **window)), x[1], *size
        return self.node("Floor", self.node("AveragePool", x[0], **window)), x[1], *size

    def upsampling(self, x):
        name, channels, *image = x
        factor = self.random.choice([2, 3])
        if self.random.randrange(2):
            scales = self.constant(np.float32([1, 1, factor, 1]))
            modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            result = self.node("Resize", name, "", scales, **modes)
            return result, channels, image[0] * factor, image[1]
        taps = factor + self.random.randrange(3)
        weights = self.constant(self.integers(channels, 2, taps, 1))
        result = self.node("ConvTranspose", name, weights, strides=[factor, 1])
        return self.clipped(result), 2, (image[0] - 1) * factor + taps, image[1]

    def residual(self, x):
        inner = self.convolution(x, keeps_size=True) if self.random.randrange(2) else x
        return self.node("Add", x[0], self.convolution(inner, True, x[1])[0]), *x[1:]

    def dense(self, x):
        parts = [x, *(self.convolution(x, True) for _ in range(self.random.randint(1, 2)))]
        self.random.shuffle(parts)
        names, channels = [each[0] for each in parts], sum(each[1] for each in parts)
        return self.node("Concat", *names, axis=1), channels, *x[2:]

    def halves(self, x):
        name, _, *image = self.convolution(x, filters=4)
        left, right = self.node("Split", name, count=2, axis=1, num_outputs=2)
        right = self.residual((right, 2, *image))[0]
        return self.node("Concat", right, left, axis=1), 4, *image

    def cropping(self, x):
        start, step = self.random.randrange(min(x[2], 3)), self.random.choice([1, 1, 2])
        bounds = (self.constant(np.int64([n])) for n in (start, 2**40, 2, step))
        return self.node("Slice", x[0], *bounds), x[1], -(-(x[2] - start) // step), x[3]

    def gating(self, x):
        """A global pool, which ends a chain."""
        return self.clipped(self.node("Mul", x[0], self.node("GlobalMaxPool", x[0]))), *x[1:]

    def skipping(self, x):
        """A sum with an upsampled image. With a dynamic height, the other may be broadcast."""
        if x[2] % 2:
            return x
        half = self.node("MaxPool", x[0], kernel_shape=[1, 1], strides=[2, 1])
        scales = self.constant(np.float32([1, 1, 2, 1]))
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        doubled = self.node("Resize", half, "", scales, **modes)
        return self.clipped(self.node("Add", self.node("Neg", x[0]), doubled)), *x[1:]

    def model(self):
        """The model, and its input."""
        pick = self.random.choice
        shape = [pick([1, 1, 2]), pick([1, 3]), pick([1, 2, 5, 11, 16, 23, 40]), pick([1, 4, 9])]
        layers = [self.convolution, self.pooling, self.residual] * 2
        layers += [self.upsampling, self.dense, self.halves, self.cropping, self.gating]
        layers += [self.skipping]
        values = [("x", *shape[1:])]
        for layer in [*self.random.choices(layers, k=self.random.randint(1, 4)), self.convolution]:
            values.append(layer(values[-1]))
        results = dict.fromkeys([values[-1][0], pick(values[1:] + values[-1:] * 8)[0]])
        hidden = pick([(), (), (2,), (0, 2, 3), (3,)])
        declared = [f"n{d}" if d in hidden else n for d, n in enumerate(shape)]
        x = self.data.integers(-4, 5, shape).astype(np.float32)
        return self.as_model(declared, results), x

    def as_model(self, shape, results):
        inputs = [helper.make_tensor_value_info("x", 1, shape)]
        outputs = [helper.make_tensor_value_info(name, 1, [None] * 4) for name in results]
        graph = helper.make_graph(self.nodes, "chain", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])


def check(seed, folder):
    """Returns how many loops the pass made."""
    model, x = (network := Network(seed)).model()
    onnx.save(model, source := Path(folder, "chain.onnx"))
    rows, text = network.random.choice([1, 2, 3, 4, 7]), Path(folder, "chain.mlir")
    flags = ["--abut-insert-checks", "--canonicalize", f"--abut-rows-at-a-time=rows={rows}"]
    assert main([str(source), *flags, "-o", str(text)]) == 0
    if seed % 2:  # As a stage, after which each new slice is checked at run time.
        program = abut.compile(text, cache=False)
    else:
        forced = RowsAtATimePass(rows=rows, standalone=False)
        with patch.object(pipelines, "RowsAtATimePass", lambda **_: forced):
            program = abut.compile(source, cache=False)
    with guarded_workspaces(at_end := seed % 3 > 0):
        got = program(guarded(x, at_end))
    wanted = abut.compile(source, backend="reference", cache=False)(x)
    np.testing.assert_equal(got, wanted, f"seed {seed}")
    return text.read_text().count("scf.for")


if __name__ == "__main__":
    first, total = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        loops = [check(seed, folder) for seed in range(first, first + total)]
    print(f"{total} programs match, of which {np.count_nonzero(loops)} ran in strips")
