"""A few array ops in numpy, ONNX, PyTorch and JAX, so that one function can be a model of each.

A function takes one of these classes' instances first. Its arrays also have indexing, arithmetic,
comparisons, `reshape` and `sum`. In `model`, `dynamic` maps an argument to its dynamic axes.
"""

from functools import partialmethod

import numpy as np


def along(axis, index):
    return (np.s_[:],) * axis + (index,)


class Numpy:
    np = np

    def __getattr__(self, name):
        return getattr(self.np, name)

    def cast(self, x, dtype):
        return x.astype(dtype)

    def take(self, x, rows, axis=0):
        return x[along(axis, rows)]

    def assign(self, x, index, value):
        x = x.copy()
        x[index] = value
        return x

    def put(self, x, rows, at, axis, count):
        """Writes `count` rows from the position `at[0]` on."""
        return self.assign(x, along(axis, np.s_[at[0] : at[0] + count]), rows)

    def scan(self, function, carry, xs, count):
        ys = []
        for i in range(count):
            carry, y = function(carry, xs[i])
            ys.append(y)
        return carry, self.stack(ys, 0)


class Jax(Numpy):
    def __init__(self):
        import jax

        self.jax, self.np = jax, jax.numpy

    def assign(self, x, index, value):
        return x.at[index].set(value)

    def put(self, x, rows, at, axis, count):
        return self.jax.lax.dynamic_update_slice_in_dim(x, rows, at[0], axis)

    def scan(self, function, carry, xs, count):
        return self.jax.lax.scan(function, carry, xs)

    def model(self, function, arguments, dynamic):
        jitted = self.jax.jit(lambda *arrays: function(self, *arrays), keep_unused=True)
        if not dynamic:
            return jitted.lower(*arguments)
        export = self.jax.export
        scope = export.SymbolicScope([f"n{d} >= 8" for axes in dynamic.values() for d in axes])
        specs = []
        for i, x in enumerate(arguments):
            sizes = (f"n{d}" if d in dynamic.get(i, ()) else n for d, n in enumerate(x.shape))
            shape = export.symbolic_shape(", ".join(map(str, sizes)), scope=scope)
            specs.append(self.jax.ShapeDtypeStruct(shape, x.dtype))
        return export.export(jitted)(*specs).mlir_module()


class Torch(Numpy):
    def __init__(self):
        import torch

        self.np = torch

    def transpose(self, x, order):
        return x.permute(*order)

    def cast(self, x, dtype):
        return x.to(getattr(self.np, dtype))

    def take(self, x, rows, axis=0):
        return x.index_select(axis, rows)

    def assign(self, x, index, value):
        x = x.clone()
        x[index] = value
        return x

    def put(self, x, rows, at, axis, count):
        return x.index_copy(axis, at + self.arange(count), rows)

    def model(self, function, arguments, dynamic):
        torch, forward = self.np, lambda _, *tensors: function(self, *tensors)
        shapes = [
            dict.fromkeys(dynamic.get(i, ()), torch.export.Dim.DYNAMIC)
            for i in range(len(arguments))
        ]
        module = type("Step", (torch.nn.Module,), {"forward": forward})()
        tensors = tuple(map(torch.from_numpy, arguments))
        return torch.export.export(module, tensors, dynamic_shapes=[tuple(shapes)])


class Traced:
    """A value of an ONNX graph. `sample` is what it is for the sample arguments."""

    def __init__(self, graph, name, sample):
        self.graph, self.name, self.sample = graph, name, np.asarray(sample)

    def _binary(self, op, function, other):
        if not isinstance(other, Traced):
            other = self.graph.constant(np.array(other, self.sample.dtype))
        return self.graph.node(op, function(self.sample, other.sample), self, other)

    __add__ = partialmethod(_binary, "Add", np.add)
    __mul__ = partialmethod(_binary, "Mul", np.multiply)
    __eq__ = partialmethod(_binary, "Equal", np.equal)
    __lt__ = partialmethod(_binary, "Less", np.less)
    __ge__ = partialmethod(_binary, "GreaterOrEqual", np.greater_equal)
    __and__ = partialmethod(_binary, "And", np.logical_and)

    def __neg__(self):
        return self.graph.node("Neg", -self.sample, self)

    def __getitem__(self, index):
        x = self
        for d, each in reversed(list(enumerate(np.index_exp[index]))):
            sample = x.sample[along(d, each)]
            if isinstance(each, int):
                x = x.graph.node("Gather", sample, x, each, axis=d)
            elif each != np.s_[:]:
                ends = [each.start or 0], [2**63 - 1 if each.stop is None else each.stop]
                x = x.graph.node("Slice", sample, x, *ends, [d], [each.step or 1])
        return x

    def reshape(self, shape):
        return self.graph.node("Reshape", self.sample.reshape(shape), self, shape)

    def sum(self, axis):
        return self.graph.node("ReduceSum", self.sample.sum(axis), self, [axis], keepdims=0)


class Onnx(Numpy):
    """`scatter` is the op that `put` is spelled with."""

    def __init__(self, scatter="ScatterElements"):
        import onnx

        self.onnx, self.scatter, self.nodes, self.constants = onnx, scatter, [], []

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(array), name))
        return Traced(self, name, array)

    def node(self, op, sample, *inputs, **attributes):
        names = [(x if isinstance(x, Traced) else self.constant(x)).name for x in inputs]
        name = f"v{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, names, [name], **attributes))
        return Traced(self, name, sample)

    def concatenate(self, xs, axis):
        return self.node("Concat", np.concatenate([x.sample for x in xs], axis), *xs, axis=axis)

    def stack(self, xs, axis):
        units = [self.node("Unsqueeze", np.expand_dims(x.sample, axis), x, [axis]) for x in xs]
        return self.concatenate(units, axis)

    def transpose(self, x, order):
        return self.node("Transpose", x.sample.transpose(order), x, perm=order)

    def where(self, *operands):
        return self.node("Where", np.where(*(x.sample for x in operands)), *operands)

    def arange(self, count):
        return self.constant(np.arange(count))

    def roll(self, x, shift, axis):
        return self.concatenate(
            [x[along(axis, np.s_[-shift:])], x[along(axis, np.s_[:-shift])]], axis
        )

    def cast(self, x, dtype):
        code = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.node("Cast", x.sample.astype(dtype), x, to=code)

    def take(self, x, rows, axis=0):
        return self.node("Gather", x.sample.take(rows.sample, axis), x, rows, axis=axis)

    def assign(self, x, index, value):
        """The index cuts only its last axis."""
        axis, own = len(index) - 1, index[-1]
        if isinstance(own, int):
            value = self.node("Unsqueeze", np.expand_dims(value.sample, axis), value, [axis])
        places = np.arange(x.sample.shape[axis])[own].reshape(-1)
        return self._scattered(x, value, self.constant(places), axis, by_rows=True)

    def put(self, x, rows, at, axis, count):
        if self.scatter == "TensorScatter" and axis:
            batch = self.node("Shape", x.sample.shape[:1], x, end=1)
            starts = self.node("Expand", at.sample, at, batch)
            return self.node("TensorScatter", x.sample, x, rows, starts, axis=axis)
        if self.scatter == "Concat":
            ends = ([0], at), (at + count, [2**63 - 1])
            old = (self.node("Slice", x.sample, x, *each, [axis]) for each in ends)
            return self.node("Concat", x.sample, next(old), rows, next(old), axis=axis)
        return self._scattered(x, rows, at + self.arange(count), axis, self.scatter == "ScatterND")

    def _scattered(self, x, rows, places, axis, by_rows):
        if axis == 0 and by_rows:
            return self.node("ScatterND", x.sample, x, places.reshape([-1, 1]), rows)
        places = places.reshape([-1 if d == axis else 1 for d in range(x.sample.ndim)])
        places = self.node("Expand", rows.sample, places, self.node("Shape", 0, rows))
        return self.node("ScatterElements", x.sample, x, places, rows, axis=axis)

    def model(self, function, arguments, dynamic):
        helper = self.onnx.helper

        def described(x, shape):
            code = helper.np_dtype_to_tensor_dtype(x.sample.dtype)
            return helper.make_tensor_value_info(x.name, code, shape)

        values = [Traced(self, f"in{i}", x) for i, x in enumerate(arguments)]
        inputs = [
            described(x, [f"n{i}_{d}" if d in dynamic.get(i, ()) else n for d, n in sizes])
            for i, x in enumerate(values)
            for sizes in [enumerate(x.sample.shape)]
        ]
        results = [self.node("Identity", x.sample, x) for x in function(self, *values)]
        outputs = [described(x, [None] * x.sample.ndim) for x in results]
        graph = helper.make_graph(self.nodes, "step", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)])
