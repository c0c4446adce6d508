"""Random programs with state, as streams and as loops, each beside the same steps in numpy.

    python test/support/state_programs.py FIRST COUNT

Elements are small integers in f32, so that every result is exact.
"""

import random
import sys
from dataclasses import dataclass
from itertools import count

import abut
import numpy as np

MODULUS = 13
LIMIT = 12
"""Where a trip would double a length, it keeps this many elements."""


@dataclass(frozen=True)
class Kind:
    """The shape of a state. `open` are the other dimensions that the types leave dynamic."""

    shape: tuple
    axis: int
    open: tuple
    added: int | None
    """How many elements a step gets, if that is static. Then the state's length is too."""

    def type(self, length=None):
        sizes = ["?" if d in self.open else n for d, n in enumerate(self.shape)]
        sizes[self.axis] = "?" if length is None else length
        return f"tensor<{'x'.join(map(str, sizes))}xf32>"

    @property
    def declared(self):
        return self.type(self.added and self.shape[self.axis])

    def array(self, rng, length):
        shape = [length if d == self.axis else n for d, n in enumerate(self.shape)]
        return np.random.default_rng(rng.getrandbits(32)).integers(0, MODULUS, shape).astype("f")


class Block:
    """MLIR text, and functions that do the same on a dictionary of values."""

    def __init__(self, rng, names, depth=0):
        self.rng, self.names, self.depth = rng, names, depth
        self.lines, self.actions, self.seen = [], [], []

    def op(self, text, action):
        name = f"%v{next(self.names)}"
        self.lines.append(f"{name} = {text}")
        self.actions.append((name, action))
        return name

    def run(self, values):
        for name, action in self.actions:
            values[name] = action(values)
        return values

    def index(self, n):
        return self.op(f"arith.constant {n} : index", lambda v: n)

    def arith(self, name, a, b):
        function = {"minsi": min, "subi": int.__sub__, "addi": int.__add__}[name]
        return self.op(f"arith.{name} {a}, {b} : index", lambda v: function(v[a], v[b]))

    def dim(self, kind, x, d=None):
        d = kind.axis if d is None else d
        return self.op(f"tensor.dim {x}, {self.index(d)} : {kind.type()}", lambda v: v[x].shape[d])

    def cast(self, x, old, new):
        return self.op(f"tensor.cast {x} : {old} to {new}", lambda v: v[x])

    def box(self, kind, x, start, size):
        sizes = [self.dim(kind, x, d) if d in kind.open else n for d, n in enumerate(kind.shape)]
        sizes[kind.axis], offsets = size, [0] * len(sizes)
        offsets[kind.axis] = start
        lists = (offsets, sizes, [1] * len(sizes))
        text = " ".join(f"[{', '.join(map(str, each))}]" for each in lists)
        return text, lambda v: (slice(None),) * kind.axis + (slice(v[start], v[start] + v[size]),)

    def cut(self, kind, x, start, end):
        box, part = self.box(kind, x, start, self.arith("subi", end, start))
        text = f"tensor.extract_slice {x}{box} : {kind.type()} to {kind.type()}"
        return self.op(text, lambda v: v[x][part(v)])

    def insert(self, kind, new, x, start):
        box, part = self.box(kind, x, start, self.dim(kind, new))

        def action(v):
            result = v[x].copy()
            result[part(v)] = v[new]
            return result

        types = f"{kind.type()} into {kind.type()}"
        return self.op(f"tensor.insert_slice {new} into {x}{box} : {types}", action)

    def join(self, kind, *xs):
        types = f"({', '.join([kind.type()] * len(xs))}) -> {kind.type()}"
        text = f"tensor.concat dim({kind.axis}) {', '.join(xs)} : {types}"
        return self.op(text, lambda v: np.concatenate([v[x] for x in xs], kind.axis))

    def pad(self, kind, x, low, high):
        pads = [(low, high) if d == kind.axis else (0, 0) for d in range(len(kind.shape))]
        lows, highs = map(list, zip(*pads, strict=True))
        indices = ", ".join(f"%i{next(self.names)}: index" for _ in pads)
        text = (
            f"tensor.pad {x} low{lows} high{highs} {{ ^bb0({indices}): tensor.yield %one : f32 }}"
        )
        return self.op(
            f"{text} : {kind.type()} to {kind.type()}",
            lambda v: np.pad(v[x], pads, constant_values=1),
        )

    def shifted(self, kind, x, scalar, in_place=False):
        """(x + scalar) mod MODULUS"""
        dynamic = sorted({*kind.open, kind.axis})
        sizes = ", ".join(self.dim(kind, x, d) for d in dynamic)
        out = x if in_place else self.op(f"tensor.empty({sizes}) : {kind.type()}", lambda v: None)
        a, b, c, d = (f"%e{next(self.names)}" for _ in range(4))
        body = f"{c} = arith.addf {a}, {scalar} : f32 {d} = arith.remf {c}, %modulus : f32"
        text = f"linalg.map ins({x} : {kind.type()}) outs({out} : {kind.type()})"
        return self.op(
            f"{text} ({a}: f32, {b}: f32) {{ {body} linalg.yield {d} : f32 }}",
            lambda v: (v[x] + v[scalar]) % MODULUS,
        )

    def digest(self, kind, x):
        """A sum in which the position of each element along the axis counts."""
        loops = ", ".join(f"d{d}" for d in range(len(kind.shape)))
        maps = f"[affine_map<({loops}) -> ({loops})>, affine_map<({loops}) -> ()>]"
        iterators = ", ".join(['"reduction"'] * len(kind.shape))
        a, b, i, j, k, p, s = (f"%e{next(self.names)}" for _ in range(7))
        body = (
            f"^bb0({a}: f32, {b}: f32): {i} = linalg.index {kind.axis} : index"
            f" {i}.1 = arith.remui {i}, %seven : index {j} = arith.index_cast {i}.1 : index to i32"
            f" {k} = arith.sitofp {j} : i32 to f32 {p} = math.fma {a}, {k}, {a} : f32"
            f" {s} = arith.addf {b}, {p} : f32 linalg.yield {s} : f32"
        )
        total = self.op(
            f"linalg.generic {{indexing_maps = {maps}, iterator_types = [{iterators}]}}"
            f" ins({x} : {kind.type()}) outs(%nothing : tensor<f32>) {{ {body} }} -> tensor<f32>",
            lambda v: (
                np.moveaxis(v[x], kind.axis, -1) * (np.arange(v[x].shape[kind.axis]) % 7 + 1)
            ).sum(),
        )
        scalar = self.op(f"tensor.extract {total}[] : tensor<f32>", lambda v: v[total])
        return self.op(
            f"arith.remf {scalar}, %modulus : f32", lambda v: np.float32(v[scalar] % MODULUS)
        )

    def inner(self, kind, x, given):
        block = Block(self.rng, self.names, self.depth + 1)
        return block, block.changed(kind, x, given, self.rng.randint(0, 2))

    def branch(self, kind, x, given):
        (then, a), (other, b) = self.inner(kind, x, given), self.inner(kind, x, given)
        if not kind.added and self.rng.random() < 0.3:
            b = other.shifted(kind, given, "%one")
        arms = [
            "\n".join([*arm.lines, f"scf.yield {y} : {kind.type()}"])
            for arm, y in ((then, a), (other, b))
        ]
        return self.op(
            f"scf.if %flag -> {kind.type()} {{\n{arms[0]}\n}} else {{\n{arms[1]}\n}}",
            lambda v: then.run(v)[a] if v["%flag"] else other.run(v)[b],
        )

    def loop(self, kind, x, given):
        i, own = f"%i{next(self.names)}", f"%v{next(self.names)}"
        body, following = self.inner(kind, own, given)
        bounds = f"{self.index(0)} to %amount step {self.index(1)}"

        def action(v):
            v[own] = v[x]
            for _ in range(v["%amount"]):
                v[own] = body.run(v)[following]
            return v[own]

        text = "\n".join([*body.lines, f"scf.yield {following} : {kind.type()}"])
        head = f"scf.for {i} = {bounds} iter_args({own} = {x}) -> {kind.type()}"
        return self.op(f"{head} {{\n{text}\n}}", action)

    def changed(self, kind, x, given, steps):
        for _ in range(steps):
            self.seen.append((kind, x))
            x = self.change(kind, x, given)
        self.seen.append((kind, x))
        return x

    def change(self, kind, x, given):
        """It keeps the length if the state's is static."""
        rng, zero, length = self.rng, self.index(0), self.dim(kind, x)
        new = rng.choice([given, None, None])
        new = new or self.shifted(kind, given, rng.choice(["%one", self.digest(kind, x)]))
        added = self.dim(kind, new)
        part = self.arith("minsi", added, length)
        at = self.arith("minsi", "%amount", self.arith("subi", length, part))
        end, total = self.arith("addi", at, part), self.arith("addi", length, added)

        def noted(value):
            self.seen.append((kind, value))
            return value

        def tail(value, size):
            return self.cut(
                kind,
                value,
                self.arith("subi", size, self.arith("minsi", size, self.index(LIMIT))),
                size,
            )

        def beside():
            noted(self.join(kind, x, new))
            return self.join(
                kind,
                self.cut(kind, x, part, length),
                self.cut(kind, new, self.arith("subi", added, part), added),
            )

        steady = [
            lambda: self.cut(kind, noted(self.join(kind, x, new)), added, total),
            lambda: self.cut(kind, noted(self.join(kind, new, x)), zero, length),
            lambda: self.join(
                kind, self.cut(kind, x, part, length), self.cut(kind, new, zero, part)
            ),
            lambda: self.insert(kind, self.cut(kind, new, zero, part), x, at),
            lambda: self.join(
                kind,
                self.cut(kind, x, zero, at),
                self.cut(kind, new, zero, part),
                self.cut(kind, x, end, length),
            ),
            lambda: self.join(kind, self.cut(kind, x, at, length), self.cut(kind, x, zero, at)),
            lambda: self.shifted(kind, x, "%one", in_place=rng.random() < 0.5),
            beside,
        ]
        changing = [
            lambda: self.join(kind, x, new),
            lambda: self.join(kind, x, new, given),
            lambda: self.join(kind, new, x),
            lambda: self.join(kind, given, x, new),
            lambda: self.join(kind, self.cut(kind, x, zero, at), new),
            lambda: self.join(kind, new, self.cut(kind, x, at, length)),
            lambda: self.cut(kind, x, at, length),
            lambda: self.cut(kind, x, zero, self.arith("subi", length, part)),
            lambda: tail(noted(self.join(kind, x, new)), total),
            lambda: tail(self.join(kind, x, x), self.arith("addi", length, length)),
            lambda: self.pad(kind, x, rng.randint(0, 1), rng.randint(0, 2)),
            lambda: (noted(self.join(kind, x, given)), self.join(kind, x, new))[1],
        ]
        nested = [lambda: self.branch(kind, x, given), lambda: self.loop(kind, x, given)] * 2
        return rng.choice(steady + changing * (not kind.added) + nested * (self.depth < 2))()


_CONSTANTS = f"""
%one = arith.constant 1.0 : f32
%modulus = arith.constant {MODULUS}.0 : f32
%seven = arith.constant 7 : index
%nothing = arith.constant dense<0.0> : tensor<f32>
"""


class Machine:
    """A step: from the states, an input for each, `%amount`, `%flag` and `%probe`.

    It gives the next states, a digest of values on the way, and one such value. It fails at its
    very end if `%probe` is not 0.
    """

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.kinds = [self._kind()]
        self.kinds += [rng.choice([self.kinds[0], self._kind()]) for _ in range(rng.randint(0, 2))]
        self.block = block = Block(rng, count())
        self.next = []
        olds = [block.cast(f"%s{i}", k.declared, k.type()) for i, k in enumerate(self.kinds)]
        for i, kind in enumerate(self.kinds):
            given = block.cast(f"%x{i}", kind.type(kind.added), kind.type())
            rivals = [old for old, other in zip(olds, self.kinds, strict=True) if other == kind]
            start = rng.choice(rivals) if rng.random() < 0.15 else olds[i]
            following = block.changed(kind, start, given, rng.choice([0, 1, 1, 1, 2, 3]))
            self.next.append(block.cast(following, kind.type(), kind.declared))
        self.digest = "%one"
        for kind, value in rng.sample(block.seen, min(len(block.seen), rng.randint(0, 2))):
            a, b = self.digest, block.digest(kind, value)
            self.digest = block.op(f"arith.addf {a}, {b} : f32", lambda v, a=a, b=b: v[a] + v[b])
        self.shown_kind, self.shown = rng.choice(block.seen[-1:] * 2 + block.seen)
        if rng.random() < 0.5:
            self.shown_kind, self.shown = self.kinds[-1], given

    def _kind(self):
        rng = self.rng
        shape = [rng.choice([1, 2, 3, 17]) for _ in range(rng.randint(1, 3))]
        axis = rng.randrange(len(shape))
        shape[axis] = rng.randint(1, 6)
        open = tuple(d for d in range(len(shape)) if d != axis and rng.random() < 0.25)
        return Kind(tuple(shape), axis, open, rng.choice([None, None, 1, 3]))

    def _parameters(self):
        states = [f"%s{i}: {kind.declared}" for i, kind in enumerate(self.kinds)]
        inputs = [f"%x{i}: {kind.type(kind.added)}" for i, kind in enumerate(self.kinds)]
        return states, [*inputs, "%amount: index", "%flag: i1"]

    def stream_text(self):
        """The table holds a zero. It is read with the last state, so that its check comes last."""
        states, inputs = self._parameters()
        types = ", ".join([*(k.declared for k in self.kinds), "f32", self.shown_kind.type()])
        last, kind = self.next[-1], self.kinds[-1]
        block = Block(self.rng, count(10**6))
        late = block.digest(kind, block.cast(last, kind.declared, kind.type()))
        ending = f"""
            %looked_up = linalg.generic
                {{indexing_maps = [affine_map<() -> ()>], iterator_types = []}}
                outs(%nothing : tensor<f32>) {{ ^bb0(%unused: f32):
                    %entry = tensor.extract %table[%probe] : tensor<?xf32>
                    %product = arith.mulf %entry, {late} : f32
                    linalg.yield %product : f32
                }} -> tensor<f32>
            %found = tensor.extract %looked_up[] : tensor<f32>
            %digest = arith.addf {self.digest}, %found : f32
            return {", ".join(self.next)}, %digest, {self.shown} : {types}
        """
        listed = ", ".join([*states, *inputs, "%table: tensor<?xf32>", "%probe: index"])
        body = "\n".join([_CONSTANTS, *self.block.lines, *block.lines, ending])
        return f"func.func @main({listed}) -> ({types}) {{{body}}}"

    def loop_text(self, is_while):
        """The flag alternates, and the value that is shown is carried as well."""
        states, inputs = self._parameters()
        kinds = [*(k.declared for k in self.kinds), "f32", self.shown_kind.type(), "i1"]
        names = [*(f"%s{i}" for i in range(len(states))), "%sum", "%shown", "%flag"]
        starts = [*(f"%t{i}" for i in range(len(states))), "%one", "%first_shown", "%first_flag"]
        ends = [*self.next, "%new_sum", self.shown, "%new_flag"]
        body = (
            "\n".join(self.block.lines)
            + f"""
            %new_sum = arith.addf %sum, {self.digest} : f32
            %new_flag = arith.xori %flag, %true : i1
        """
        )
        types, pairs = ", ".join(kinds), zip(names, starts, strict=True)
        if is_while:
            outer = ", ".join(f"{n}.0 = {start}" for n, start in pairs)
            # The second region gets the values in the opposite order.
            passed = ", ".join(f"{n}.0" for n in reversed(names))
            typed = ", ".join(f"{n}: {k}" for n, k in zip(names[::-1], kinds[::-1], strict=True))
            back = ", ".join(kinds[::-1])
            loop = f"""scf.while ({outer}, %i.0 = %c0) : ({types}, index) -> ({back}, index) {{
                %goes_on = arith.cmpi slt, %i.0, %trips : index
                scf.condition(%goes_on) {passed}, %i.0 : {back}, index
            }} do {{ ^bb0({typed}, %i: index): {body}
                %i.1 = arith.addi %i, %c1 : index
                scf.yield {", ".join(ends)}, %i.1 : {types}, index
            }}"""
        else:
            carried = ", ".join(f"{n} = {start}" for n, start in pairs)
            loop = f"""scf.for %i = %c0 to %trips step %c1 iter_args({carried}) -> ({types}) {{
                {body} scf.yield {", ".join(ends)} : {types}
            }}"""
        order = range(len(names))[:: -1 if is_while else 1]
        listed = [state.replace("%s", "%t") for state in states] + inputs[:-1]
        listed += ["%first_flag: i1", f"%first_shown: {self.shown_kind.type()}", "%trips: index"]
        return f"""func.func @main({", ".join(listed)}) -> ({types}) {{ {_CONSTANTS}
            %c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            %true = arith.constant true
            %r:{len(names) + is_while} = {loop}
            return {", ".join(f"%r#{i}" for i in order)} : {types}
        }}"""

    def first_states(self):
        lengths = [k.shape[k.axis] if k.added else self.rng.randint(0, 5) for k in self.kinds]
        return [kind.array(self.rng, n) for kind, n in zip(self.kinds, lengths, strict=True)]

    def inputs(self):
        rng = self.rng
        arrays = [kind.array(rng, kind.added or rng.randint(0, 4)) for kind in self.kinds]
        return [*arrays, rng.randint(0, 3), rng.random() < 0.5]

    def step(self, states, inputs):
        """In numpy: the next states, the digest, and the value that is shown."""
        values = {f"%s{i}": each for i, each in enumerate(states)}
        values |= {f"%x{i}": each for i, each in enumerate(inputs[:-2])}
        values |= {"%amount": inputs[-2], "%flag": inputs[-1], "%one": np.float32(1)}
        self.block.run(values)
        return [values[name] for name in self.next], values[self.digest], values[self.shown]


def assert_same(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        assert np.shape(a) == np.shape(b), (np.shape(a), np.shape(b))
        np.testing.assert_array_equal(a, b)


def truncated(machine, stream, states):
    """Truncates the stream, and gives its states. The compiler decides which of them grow."""
    claims = stream._caller.signature.states
    growing = {i: kind.axis for i, kind in enumerate(machine.kinds) if claims[i].grows(kind.axis)}
    if not growing:
        return states
    length = machine.rng.randint(0, max(states[i].shape[axis] for i, axis in growing.items()))
    stream.truncate(length)
    cuts = {i: (np.s_[:],) * axis + (np.s_[:length],) for i, axis in growing.items()}
    return [state[cuts.get(i, ...)] for i, state in enumerate(states)]


def selected(machine, stream, states):
    """Selects rows that all states have, as many as the next step can take, if there are such."""
    is_shared = [kind.declared.startswith("tensor<1x") for kind in machine.kinds]
    having = [i for i in range(len(states)) if all(is_shared) or not is_shared[i]]
    kinds = [machine.kinds[i] for i in having]
    counts = {kind.shape[0] for kind in kinds if kind.axis or kind.added}
    if len(counts) > 1 or not (rows := min(len(states[i]) for i in having)):
        return states
    order = machine.rng.choices(range(rows), k=min(counts, default=machine.rng.randint(0, 6)))
    stream.select(order)
    return [state[order] if i in having else state for i, state in enumerate(states)]


def check_stream(machine, steps=30):
    rng, table, n = machine.rng, np.zeros(1, np.float32), len(machine.kinds)
    program = abut.compile(machine.stream_text(), state={i: i for i in range(n)}, cache=False)
    states = machine.first_states()
    streams, given = [(program.stream(dict(enumerate(states))), states)], []
    for _ in range(steps):
        k, inputs, action = rng.randrange(len(streams)), machine.inputs(), rng.random()
        stream, states = streams[k]
        following, *results = machine.step(states, inputs)
        if action < 0.15:
            try:
                stream(*inputs, table, 1)
            except abut.Error as error:
                assert "out of bounds" in str(error)
            else:
                raise AssertionError("the step should have failed")
        elif action < 0.25:
            streams.append(
                (program.stream(stream.state) if action < 0.18 else stream.fork(), states)
            )
        elif action < 0.45:
            streams[k] = stream, rng.choice([truncated, selected])(machine, stream, states)
        elif action < 0.53:
            assert_same(program(*states, *inputs, table, 0), [*following, *results])
        else:
            given.append((stream(*inputs, table, 0), results))
            streams[k] = stream, following
        given.append((list(stream.state.values()), streams[k][1]))
    for found, wanted in given:
        assert_same(found, wanted)
    return program


def check_loop(machine, is_while):
    program = abut.compile(machine.loop_text(is_while), cache=False)
    for trips in (0, 1, 2, 9):
        states, inputs = machine.first_states(), machine.inputs()
        total, shown = np.float32(1), machine.shown_kind.array(machine.rng, 2)
        found = program(*states, *inputs, shown, trips)
        for _ in range(trips):
            states, digest, shown = machine.step(states, inputs)
            total, inputs[-1] = total + digest, not inputs[-1]
        assert_same(found, [*states, total, shown, inputs[-1]])
    return program


def check(seed):
    machine = Machine(seed)
    return check_stream(machine) if seed % 2 else check_loop(machine, is_while=seed % 4 == 0)


if __name__ == "__main__":
    first, total = map(int, sys.argv[1:])
    for each in range(first, first + total):
        check(each)
    print(f"{total} programs are right")
