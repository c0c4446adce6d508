"""Seeded programs in destination-passing style, as a stage's user writes them.

`python test/support/destination_programs.py FIRST COUNT` names each seed on which abut copies or
allocates more than one-shot bufferization does, or which the checker does not prove.
"""

import os
import random
import re
import sys

from stage_programs import by_one_shot
from staging import proved

PRELUDE = """!m = tensor<4x4xf32>
!h = tensor<2x4xf32>
!r = tensor<4xf32>
!p = tensor<2x2x2x2xf32>
"""
KERNEL = """func.func private @kernel(%x: !m, %out: !m) -> !m attributes {no_inline} {
  %r = linalg.matmul ins(%x, %x : !m, !m) outs(%out : !m) -> !m
  return %r : !m }
"""
SIGNATURE = """%x: !m, %y: !h, %z: !r, %w: !m {bufferization.writable = true},
  %u: !h {bufferization.writable = true}, %buffer: memref<4x4xf32>,
  %flag: i1, %i: index, %f: f32"""
SIZES = {"!h": "[2, 4]", "!r": "[1, 4]"}
TILES = "inner_dims_pos = [0, 1] inner_tiles = [2, 2]"


class Generator:
    def __init__(self, seed, has_concats):
        self.random, self.has_concats = random.Random(seed), has_concats
        self.lines, self.count, self.depth = [], 0, 0
        self.values = {"%x": "!m", "%y": "!h", "%z": "!r", "%w": "!m", "%u": "!h", "%b": "!m"}
        self.blanks, self.offsets = {}, ["0", "2", "%i"]

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text, type, table=None):
        self.lines.append(f"{(name := self.name())} = {text}")
        (self.values if table is None else table)[name] = type
        return name

    def any(self, type):
        """Recent values are likelier, so that programs have chains."""
        names = [name for name, own in self.values.items() if own == type]
        return self.random.choices(names, [2**i for i in range(len(names))])[0]

    def type(self):
        return self.random.choice(["!m", "!m", "!h", "!r"])

    def blank(self, type):
        shared = [name for name, own in self.blanks.items() if own == type]
        if shared and self.random.random() < 0.4:
            return self.random.choice(shared)
        op = self.random.choice(["tensor.empty"] * 4 + ["bufferization.alloc_tensor"])
        return self.emit(f"{op}() : {type}", type, self.blanks)

    def destination(self, type):
        return self.blank(type) if self.random.random() < 0.6 else self.any(type)

    def start(self, type):
        return self.fill(type) if self.random.random() < 0.4 else self.any(type)

    def named(self, op, inputs, out, type, types=None):
        types = ", ".join(types or [type] * len(inputs))
        text = f"linalg.{op} ins({', '.join(inputs)} : {types}) outs({out} : {type}) -> {type}"
        return self.emit(text, type)

    def fill(self, type=None):
        type = type or self.type()
        if self.random.random() < 0.3:
            return self.emit(f"arith.constant dense<2.0> : {type}", type)
        return self.named("fill", ["%f"], self.destination(type), type, ["f32"])

    def add(self, type=None, out=None):
        type = type or self.type()
        inputs = [self.any(type), self.any(type)]
        return self.named("add", inputs, out or self.destination(type), type)

    def update(self, type=None, out=None):
        type = type or self.type()
        loops = "(a)" if type == "!r" else "(a, b)"
        maps = ", ".join([f"affine_map<{loops} -> {loops}>"] * 2)
        kinds = ", ".join(['"parallel"'] * (1 if type == "!r" else 2))
        return self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" ins({self.any(type)} : {type}) outs({out or self.any(type)} : {type}) {{"
            " ^body(%new: f32, %old: f32): %sum = arith.addf %new, %old : f32"
            f" linalg.yield %sum : f32 }} -> {type}",
            type,
        )

    def product(self, type=None, out=None):
        type = type or self.type()
        op, inputs = "vecmat" if type == "!r" else "matmul", [self.any(type), self.any("!m")]
        return self.named(op, inputs, out or self.start(type), type, [type, "!m"])

    def compute(self, type, out=None):
        return self.random.choice([self.add, self.update, self.product])(type, out)

    def arithmetic(self):
        type = self.type()
        self.emit(f"arith.mulf {self.any(type)}, {self.any(type)} : {type}", type)

    def whole(self):
        ins = f"ins({self.any('!m')} : !m) outs({self.destination('!m')} : !m)"
        forms = [f"transpose {ins} permutation = [1, 0]", f"softmax dimension(1) {ins} -> !m"]
        self.emit(f"linalg.{self.random.choice([*forms, f'copy {ins} -> !m'])}", "!m")

    def pack(self):
        text = f"linalg.pack {self.any('!m')} {TILES} into {self.blank('!p')} : !m -> !p"
        text = f"linalg.unpack {self.emit(text, '!p')} {TILES} into {self.destination('!m')}"
        self.emit(f"{text} : !p -> !m", "!m")

    def box(self, type):
        return f"[{self.random.choice(self.offsets)}, 0] {SIZES[type]} [1, 1]"

    def slice(self, type=None, box=None, whole=None):
        type = type or self.random.choice(list(SIZES))
        text = f"tensor.extract_slice {whole or self.any('!m')}{box or self.box(type)}"
        return self.emit(f"{text} : !m to {type}", type)

    def tile(self, whole):
        """An inserted value, with its box: a slice that is updated, or any other."""
        box = self.box(type := self.random.choice(list(SIZES)))
        makers = [lambda type: self.compute(type, self.slice(type, box, whole))] * 2
        part = self.random.choice([*makers, self.compute, self.compute, self.any, self.fill])(type)
        return f"{part} into {whole}{box} : {type} into !m"

    def insert_slice(self, whole=None):
        return self.emit(f"tensor.insert_slice {self.tile(whole or self.start('!m'))}", "!m")

    def insert(self, whole=None):
        return self.emit(f"tensor.insert %f into {whole or self.any('!m')}[%i, %c1] : !m", "!m")

    def transfer(self, whole=None):
        read = f"vector.transfer_read {self.any('!m')}[%i, %c0], %f : !m, vector<4xf32>"
        write = f"vector.transfer_write {self.emit(read, 'vector', {})}, {whole or self.any('!m')}"
        return self.emit(f"{write}[%c1, %c0] : vector<4xf32>, !m", "!m")

    def reshape(self):
        wide, groups = "tensor<1x4x4xf32>", "[[0, 1], [2]]"
        text = f"tensor.expand_shape {self.any('!m')} {groups} output_shape [1, 4, 4] : !m"
        source = self.emit(f"{text} into {wide}", wide)
        result = self.named("exp", [source], self.random.choice([source, self.blank(wide)]), wide)
        self.emit(f"tensor.collapse_shape {result} {groups} : {wide} into !m", "!m")

    def call(self):
        self.emit(f"func.call @kernel({self.any('!m')}, {self.start('!m')}) : (!m, !m) -> !m", "!m")

    def concat(self):
        if self.random.random() < 0.25:
            body = "{ ^body(%a: index, %c: index): tensor.yield %f : f32 }"
            self.emit(f"tensor.pad {self.any('!h')} low[1, 0] high[1, 0] {body} : !h to !m", "!m")
            return
        first, second = (self.random.choice([self.compute] * 2 + [self.any])("!h") for _ in "ab")
        self.emit(f"tensor.concat dim(0) {first}, {second} : (!h, !h) -> !m", "!m")

    def region(self, finish, argument=None, counter=None):
        """The text of a block that ends with what `finish` gives."""
        outer = self.lines, self.values, self.blanks, self.offsets
        self.lines, self.values, self.blanks = [], dict(self.values), dict(self.blanks)
        self.values |= {argument: "!m"} if argument else {}
        self.offsets = [counter] if counter else self.offsets
        self.depth += 1
        self.grow(self.random.randint(0, 2))
        self.lines.append(finish())
        text, self.depth = "\n".join(self.lines), self.depth - 1
        self.lines, self.values, self.blanks, self.offsets = outer
        return text

    def following(self, old):
        updates = [self.insert_slice] * 3 + [self.insert, self.transfer]
        others = [lambda old: self.compute("!m", old)] * 2 + [lambda old: self.any("!m")]
        return self.random.choice(updates + others)(old)

    def loop(self, start=None):
        start, old, counter = start or self.start("!m"), self.name(), self.name()
        body = self.region(lambda: f"scf.yield {self.following(old)} : !m", old, counter)
        head = f"scf.for {counter} = %c0 to %c2 step %c1 iter_args({old} = {start}) -> !m"
        return self.emit(f"{head} {{\n{body} }}", "!m")

    def forall(self):
        start, old, counter = self.start("!m"), self.name(), self.name()

        def finish():
            box = f"[{counter}, 0] [1, 4] [1, 1]"
            out = self.random.choice([None, self.slice("!r", box, old)])
            text = f"{self.compute('!r', out)} into {old}{box} : !r into !m"
            return f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {text} }}"

        head = f"scf.forall ({counter}) in (2) shared_outs({old} = {start}) -> !m"
        self.emit(f"{head} {{\n{self.region(finish, None, counter)} }}", "!m")

    def repeat(self):
        start, (old, n, result) = self.start("!m"), (self.name() for _ in range(3))
        end = f"{n}.next = arith.addi {n}, %c1 : index\n scf.yield"
        body = self.region(lambda: f"{end} {self.following(old)}, {n}.next : !m, index", old, n)
        self.lines.append(f"""{result}:2 = scf.while ({old} = {start}, {n} = %c0)
          : (!m, index) -> (!m, index) {{
          {n}.go = arith.cmpi slt, {n}, %c2 : index
          scf.condition({n}.go) {old}, {n} : !m, index
        }} do {{ ^body({old}: !m, {n}: index):\n{body} }}""")
        self.values[f"{result}#0"] = "!m"

    def branch(self):
        type = self.type()
        makers = [self.compute, self.compute, self.any]
        first, second = (
            self.region(lambda: f"scf.yield {self.random.choice(makers)(type)} : {type}")
            for _ in "ab"
        )
        self.emit(f"scf.if %flag -> {type} {{\n{first} }} else {{\n{second} }}", type)

    def weights(self):
        weights = dict.fromkeys([self.add, self.update, self.product, self.insert_slice], 3)
        weights |= dict.fromkeys([self.fill, self.arithmetic, self.whole, self.pack, self.slice], 1)
        weights |= dict.fromkeys([self.insert, self.transfer, self.reshape, self.call], 1)
        weights[self.concat] = 6 * self.has_concats
        if self.depth == 0:
            weights |= {self.loop: 2, self.forall: 1, self.repeat: 1, self.branch: 2}
        return weights

    def grow(self, count):
        weights = self.weights()
        for add in self.random.choices(list(weights), list(weights.values()), k=count):
            add()

    def program(self):
        self.grow(self.random.randint(1, 5))
        body = "\n".join(self.lines)
        made = [name for name in self.values if name.startswith("%v")]
        unused = [name for name in made if len(re.findall(rf"{name}\b", body)) <= ("#" not in name)]
        results = unused + self.random.sample(made, self.random.random() < 0.3)
        types = ", ".join(self.values[name] for name in results)
        constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(3))
        head = PRELUDE + KERNEL * ("@kernel" in body)
        return f"""{head}func.func @main({SIGNATURE}) -> ({types}) {{\n{constants}
        %b = bufferization.to_tensor %buffer restrict writable : memref<4x4xf32> to !m\n{body}
        return {", ".join(results)} : {types} }}"""


class Rarer(Generator):
    """Adds ops without destinations, dynamic tiles, nested loops, and ops with two results."""

    def select(self):
        type = self.type()
        self.emit(f"arith.select %flag, {self.any(type)}, {self.any(type)} : {type}", type)

    def made(self):
        body = "{ ^body(%a: index): tensor.yield %f : f32 }"
        forms = ["splat %f", "from_elements %f, %f, %f, %f", f"generate {body}"]
        self.emit(f"tensor.{self.random.choice(forms)} : !r", "!r")

    def reduce(self):
        body = "(%a: f32, %c: f32) { %sum = arith.addf %a, %c : f32 linalg.yield %sum : f32 }"
        operands = f"ins({self.any('!m')} : !m) outs({self.start('!r')} : !r)"
        self.emit(f"linalg.reduce {operands} dimensions = [0] {body}", "!r")

    def broadcast(self):
        type = self.random.choice(["!m", "!h"])
        operands = f"ins({self.any('!r')} : !r) outs({self.destination(type)} : {type})"
        self.emit(f"linalg.broadcast {operands} dimensions = [0]", type)

    def duplicate(self):
        type = self.type()
        self.emit(f"bufferization.alloc_tensor() copy({self.any(type)}) : {type}", type)

    def two_results(self):
        maps = ", ".join(["affine_map<(a, b) -> (a, b)>"] * 3)
        operands = f"ins({self.any('!h')} : !h) outs({self.destination('!h')}, {self.start('!h')}"
        self.lines.append(f"""{(name := self.name())}:2 = linalg.generic {{indexing_maps = [{maps}],
          iterator_types = ["parallel", "parallel"]}} {operands} : !h, !h) {{
          ^body(%new: f32, %unused: f32, %old: f32): %sum = arith.addf %new, %old : f32
          %less = arith.negf %new : f32 linalg.yield %less, %sum : f32, f32 }} -> (!h, !h)""")
        self.values |= {f"{name}#0": "!h", f"{name}#1": "!h"}

    def dynamic_tile(self, whole=None):
        type, box, whole = "tensor<?x4xf32>", "[1, 0] [%i, 4] [1, 1]", whole or self.start("!m")
        source, own = (
            self.emit(f"tensor.extract_slice {each}{box} : !m to {type}", type, {})
            for each in (self.any("!m"), whole)
        )
        out = self.random.choice([own, self.emit(f"tensor.empty(%i) : {type}", type, {})])
        text = f"linalg.exp ins({source} : {type}) outs({out} : {type}) -> {type}"
        text = f"tensor.insert_slice {self.emit(text, type, {})} into {whole}{box}"
        return self.emit(f"{text} : {type} into !m", "!m")

    def cast(self):
        type = "tensor<?x4xf32>"
        wide = self.emit(f"tensor.cast {self.destination('!h')} : !h to {type}", type, {})
        text = f"linalg.exp ins({self.any('!h')} : !h) outs({wide} : {type}) -> {type}"
        self.emit(f"tensor.cast {self.emit(text, type, {})} : {type} to !h", "!h")

    def strided(self, whole=None):
        text = f"{self.compute('!h')} into {whole or self.start('!m')}[1, 0] [2, 4] [2, 1]"
        return self.emit(f"tensor.insert_slice {text} : !h into !m", "!m")

    def tile_of_tile(self, whole=None):
        whole, outer, inner = whole or self.start("!m"), self.box("!h"), "[1, 0] [1, 4] [1, 1]"
        half = self.slice("!h", outer, whole) if self.random.random() < 0.6 else self.blank("!h")
        own = self.emit(f"tensor.extract_slice {half}{inner} : !h to !r", "!r", {})
        row = self.add("!r", self.random.choice([own, None]))
        half = self.fill("!h") if half in self.blanks else half
        half = self.emit(f"tensor.insert_slice {row} into {half}{inner} : !r into !h", "!h")
        return self.emit(f"tensor.insert_slice {half} into {whole}{outer} : !h into !m", "!m")

    def following(self, old):
        updates = [self.dynamic_tile, self.strided, self.tile_of_tile]
        updates += [self.loop, self.guarded] * (self.depth < 2)
        return self.random.choice([super().following] * 4 + updates)(old)

    def guarded(self, old):
        arm = self.region(lambda: f"scf.yield {self.following(old)} : !m")
        return self.emit(f"scf.if %flag -> !m {{\n{arm} }} else {{ scf.yield {old} : !m }}", "!m")

    def scope(self):
        type = self.type()
        body = self.region(lambda: f"scf.yield {self.compute(type)} : {type}")
        self.emit(f"scf.execute_region -> {type} {{\n{body} }}", type)

    def two_carried(self):
        starts = self.start("!m"), self.start("!m")
        first, second, counter, name = (self.name() for _ in range(4))

        def finish():
            values = [self.following(first), self.following(second)]
            return f"scf.yield {', '.join(values[:: self.random.choice([1, 1, -1])])} : !m, !m"

        self.lines.append(f"""{name}:2 = scf.for {counter} = %c0 to %c2 step %c1
          iter_args({first} = {starts[0]}, {second} = {starts[1]}) -> (!m, !m) {{
          {self.region(finish, first, counter)} }}""")
        self.values |= {f"{name}#0": "!m", f"{name}#1": "!m"}

    def weights(self):
        rarer = [self.select, self.made, self.reduce, self.broadcast, self.duplicate, self.cast]
        rarer += [self.two_results, self.dynamic_tile, self.strided, self.tile_of_tile]
        rarer += [self.scope, self.two_carried, self.loop] * (self.depth == 0)
        return super().weights() | dict.fromkeys(rarer, 3)


def generate(seed):
    return (Rarer if seed & 2 else Generator)(seed, has_concats=seed & 1).program()


def costs(text):
    return len(re.findall(r"\b(?:memref|linalg)\.copy\b", text)), text.count("memref.alloc(")


def check(text):
    ours, theirs = costs(proved(text)), costs(by_one_shot(text))
    assert ours[0] <= theirs[0] and ours[1] <= theirs[1], f"copies, buffers: {ours} > {theirs}"


def main(first, count):
    os.environ["ABUT_CHECK_BUFFERS"] = "1"
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(generate(seed))
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:160]}", flush=True)
    print(f"{len(failed)} of {count} programs failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
