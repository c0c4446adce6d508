"""Programs for abut as a stage, with numpy's results, and one-shot bufferization to compare with.

They use `tensor.concat`, so that upstream can take the same text.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from abut.bridge.mlir import ir, new_context, ops_named, run_passes, run_transform

PRELUDE = """!t = tensor<8xf32>
!w = tensor<16xf32>
!m = tensor<8x8xf32>
!d = tensor<?x?xf32>
"""
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 4, 8))
TWO_PARTS = """%e = tensor.empty() : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %c = tensor.concat dim(0) %a, %b : (!t, !t) -> !w
"""
PRODUCTS = """%zero = arith.constant 0.0 : f32
  %e = tensor.empty() : !m
  %z = linalg.fill ins(%zero : f32) outs(%e : !m) -> !m
  %a = linalg.matmul ins(%p, %q : !m, !m) outs(%z : !m) -> !m
  %b = linalg.add ins(%p, %q : !m, !m) outs(%e : !m) -> !m
  %c = tensor.concat dim(1) %a, %b : (!m, !m) -> tensor<8x16xf32>
  return %c : tensor<8x16xf32>"""
DYNAMIC_SUM = """%rows = tensor.dim %p, %c0 : !d
  %columns = tensor.dim %p, %c1 : !d
  %e = tensor.empty(%rows, %columns) : !d
  %a = linalg.add ins(%p, %p : !d, !d) outs(%e : !d) -> !d
  %b = linalg.mul ins(%p, %p : !d, !d) outs(%e : !d) -> !d
  %c = tensor.concat dim(1) %a, %b : (!d, !d) -> !d
  return %c : !d"""
MATCH = '%op = transform.structured.match ops{{["{}"]}} in %root : (!any) -> !any\n'
TILE_FOR = (
    "transform.structured.tile_using_for %op tile_sizes [4, 3] : (!any) -> (!any, !any, !any)"
)
TILE_FORALL = (
    "transform.structured.tile_using_forall %op tile_sizes [4, 4] : (!any) -> (!any, !any)"
)

X = np.arange(1, 9, dtype=np.float32)
P, Q = np.arange(128, dtype=np.float32).reshape(2, 8, 8) % 7
SMALL = np.arange(15, dtype=np.float32).reshape(3, 5)


def two_parts(x):
    return np.r_[x + x, x * x]


def products(p, q):
    return np.c_[p @ q, p + q]


@dataclass
class Program:
    signature: str
    body: str
    calls: list
    """The arguments of each call."""
    expected: Callable
    """Gives the results, or if there are none what the last argument then holds."""
    copies: int = 0
    script: str = ""
    """Transform ops that are applied first."""
    others: str = ""

    @property
    def text(self):
        main = f"func.func @main{self.signature} {{\n{CONSTANTS}{self.body}\n}}"
        text = f"{PRELUDE}{self.others}\n{main}"
        if not self.script:
            return text
        with new_context(), ir.Location.unknown():
            module = ir.Module.parse(text)
            run_transform(module, self.script.replace("!any", "!transform.any_op"))
            return str(module)


def transformed(name, script):
    signature = "(%p: !m, %q: !m) -> tensor<8x16xf32>"
    return Program(signature, PRODUCTS, [[P, Q]], products, script=MATCH.format(name) + script)


def transformed_dynamic(script):
    script = MATCH.format("linalg.add") + script
    return Program(
        "(%p: !d) -> !d", DYNAMIC_SUM, [[SMALL]], lambda p: np.c_[p + p, p * p], 0, script
    )


PROGRAMS = {
    "concat": Program("(%x: !t) -> !w", TWO_PARTS + "return %c : !w", [[X]], two_parts),
    "concat and its first slot": Program(
        "(%x: !t) -> (!w, !t)",
        TWO_PARTS + "return %c, %a : !w, !t",
        [[X]],
        lambda x: (two_parts(x), x + x),
    ),
    "if": Program(
        "(%x: !t, %flag: i1) -> !w",
        """%e = tensor.empty() : !t
        %a = scf.if %flag -> !t {
          %n = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
          scf.yield %n : !t
        } else {
          %one = arith.constant 1.0 : f32
          %f = linalg.fill ins(%one : f32) outs(%e : !t) -> !t
          scf.yield %f : !t
        }
        %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t
        %c = tensor.concat dim(0) %b, %a : (!t, !t) -> !w
        return %c : !w""",
        [[X, np.True_], [X, np.False_]],
        lambda x, flag: np.r_[x * x, x + x if flag else x**0],
    ),
    "switch with a concat in an arm": Program(
        "(%x: !t, %i: index) -> tensor<24xf32>",
        f"""%s = scf.index_switch %i -> !w
        case 1 {{ {TWO_PARTS} scf.yield %c : !w }}
        default {{
          %one = arith.constant dense<1.0> : !w
          scf.yield %one : !w
        }}
        %n = tensor.empty() : !t
        %d = linalg.sub ins(%x, %x : !t, !t) outs(%n : !t) -> !t
        %r = tensor.concat dim(0) %d, %s : (!t, !w) -> tensor<24xf32>
        return %r : tensor<24xf32>""",
        [[X, np.int64(1)], [X, np.int64(7)]],
        lambda x, i: np.r_[x - x, two_parts(x) if i == 1 else np.ones(16, np.float32)],
    ),
    "fill inserted in an operand": Program(
        "(%x: !t) -> !w",
        """%one = arith.constant dense<1.0> : tensor<2xf32>
        %e = tensor.empty() : !t
        %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
        %s = tensor.insert_slice %one into %a[0] [2] [1] : tensor<2xf32> into !t
        %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t
        %c = tensor.concat dim(0) %s, %b : (!t, !t) -> !w
        return %c : !w""",
        [[X]],
        lambda x: np.r_[x[:2] ** 0, two_parts(x)[2:]],
    ),
    "concat that an arm yields": Program(
        "(%x: !t, %flag: i1) -> !w",
        f"""%r = scf.if %flag -> !w {{ {TWO_PARTS} scf.yield %c : !w }} else {{
          %one = arith.constant dense<1.0> : !w
          scf.yield %one : !w
        }}
        return %r : !w""",
        [[X, np.True_], [X, np.False_]],
        lambda x, flag: two_parts(x) ** bool(flag),
    ),
    "arm that passes an argument on": Program(
        "(%x: !t, %flag: i1) -> !w",
        """%e = tensor.empty() : !t
        %a = scf.if %flag -> !t {
          %n = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
          scf.yield %n : !t
        } else { scf.yield %x : !t }
        %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t
        %c = tensor.concat dim(0) %a, %b : (!t, !t) -> !w
        return %c : !w""",
        [[X, np.True_], [X, np.False_]],
        lambda x, flag: np.r_[x + x if flag else x, x * x],
        copies=1,
    ),
    "tiles by for": transformed("linalg.matmul", TILE_FOR),
    "tiles by forall": transformed("linalg.matmul", TILE_FORALL),
    "elementwise tiles by forall": transformed("linalg.add", TILE_FORALL),
    "vectors": transformed("linalg.add", "transform.structured.vectorize %op : !any"),
    "vectors in tiles": transformed(
        "linalg.add",
        f"%tile, %loop = {TILE_FORALL}\n transform.structured.vectorize %tile : !any",
    ),
    "dynamic tiles by for": transformed_dynamic(TILE_FOR),
    "dynamic tiles by forall": transformed_dynamic(TILE_FORALL),
    "masked vectors in tiles": transformed_dynamic(
        f"%tile, %outer, %inner = {TILE_FOR}\n"
        "transform.structured.vectorize %tile vector_sizes [4, 3] : !any"
    ),
    "writable argument": Program(
        "(%x: !t, %ring: !w {bufferization.writable = true}) -> f32",
        """%e = tensor.empty() : !t
        %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
        %r = tensor.insert_slice %a into %ring[4] [8] [1] : !t into !w
        %v = tensor.extract %r[%c2] : !w
        %u = tensor.extract %r[%c8] : !w
        %s = arith.addf %u, %v : f32
        return %s : f32""",
        [[X, two_parts(X)]],
        lambda x, ring: ring[2] + 2 * x[4],
    ),
    "sum in a writable argument": Program(
        "(%p: !m, %q: !m, %sum: !m {bufferization.writable = true})",
        """%zero = arith.constant 0.0 : f32
        %z = linalg.fill ins(%zero : f32) outs(%sum : !m) -> !m
        %a = linalg.matmul ins(%p, %q : !m, !m) outs(%z : !m) -> !m
        %r = bufferization.materialize_in_destination %a in %sum : (!m, !m) -> !m
        return""",
        [[P, Q, P + 1]],
        lambda p, q, _: p @ q,
    ),
    "concat in a writable argument": Program(
        "(%x: !t, %out: !w {bufferization.writable = true})",
        TWO_PARTS
        + "%r = bufferization.materialize_in_destination %c in %out : (!w, !w) -> !w return",
        [[X, np.zeros(16, np.float32)]],
        lambda x, _: two_parts(x),
    ),
    "concat in a part of a buffer": Program(
        "(%x: !t, %out: memref<2x16xf32>)",
        TWO_PARTS
        + """%row = memref.subview %out[1, 0] [1, 16] [1, 1]
          : memref<2x16xf32> to memref<16xf32, strided<[1], offset: 16>>
        bufferization.materialize_in_destination %c in restrict writable %row
          : (!w, memref<16xf32, strided<[1], offset: 16>>) -> ()
        return""",
        [[X, np.ones((2, 16), np.float32)]],
        lambda x, out: np.stack([out[0], two_parts(x)]),
    ),
    "strided argument": Program(
        "(%x: !t {bufferization.buffer_layout = strided<[?], offset: ?>}) -> !w",
        TWO_PARTS + "return %c : !w",
        [[two_parts(X)[1::2]]],
        two_parts,
    ),
    "callee that takes any layout": Program(
        "(%x: !t) -> (!w, f32)",
        TWO_PARTS + "%v = func.call @first(%b) : (!t) -> f32 return %c, %v : !w, f32",
        [[X]],
        lambda x: (two_parts(x), x[0] * x[0]),
        others="""func.func private @first(
          %y: !t {bufferization.buffer_layout = strided<[?], offset: ?>}) -> f32
          attributes {no_inline} {
          %c0 = arith.constant 0 : index
          %v = tensor.extract %y[%c0] : !t
          return %v : f32
        }""",
    ),
    "memory space": Program(
        "(%x: !t, %i: index) -> f32",
        """%e = bufferization.alloc_tensor() {memory_space = 3 : i64} : !t
        %f = bufferization.alloc_tensor() {memory_space = 3 : i64} : !t
        %one = arith.constant 1.0 : f32
        %z = linalg.fill ins(%one : f32) outs(%e : !t) -> !t
        %a = linalg.add ins(%x, %z : !t, !t) outs(%z : !t) -> !t
        %b = linalg.mul ins(%x, %x : !t, !t) outs(%f : !t) -> !t
        %c = tensor.concat dim(0) %a, %b : (!t, !t) -> !w
        %v = tensor.extract %c[%i] : !w
        return %v : f32""",
        [[X, np.int64(3)], [X, np.int64(10)]],
        lambda x, i: np.r_[x + 1, x * x][i],
    ),
    "four-bit integers": Program(
        "(%x: tensor<8xi8>) -> tensor<16xi8>",
        """%a = arith.trunci %x : tensor<8xi8> to tensor<8xi4>
        %one = arith.constant dense<1> : tensor<8xi4>
        %c = tensor.concat dim(0) %one, %a : (tensor<8xi4>, tensor<8xi4>) -> tensor<16xi4>
        %r = arith.extui %c : tensor<16xi4> to tensor<16xi8>
        return %r : tensor<16xi8>""",
        [[3 * X.astype(np.int8)]],
        lambda x: np.r_[x**0, x % 16],
    ),
    "loop that grows": Program(
        "(%x: !t, %n: index) -> tensor<?xf32>",
        """%start = tensor.cast %x : !t to tensor<?xf32>
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %start) -> tensor<?xf32> {
          %e = tensor.empty() : !t
          %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
          %next = tensor.concat dim(0) %s, %a : (tensor<?xf32>, !t) -> tensor<?xf32>
          scf.yield %next : tensor<?xf32>
        }
        return %r : tensor<?xf32>""",
        [[X, np.int64(0)], [X, np.int64(3)]],
        lambda x, n: np.concatenate([x, *[x + x] * n]),
        copies=2,
    ),
}


def copies_in(text):
    """How many copies there are, and their bytes, with 8 for each dynamic extent."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        types = [op.operands[0].type for op in ops_named(module, "memref.copy", "linalg.copy")]
        counts = [math.prod(8 if n < 0 else n for n in type.shape) for type in types]
        widths = [-(-type.element_type.width // 8) for type in types]
        return len(types), sum(map(math.prod, zip(counts, widths, strict=True)))


def by_one_shot(text):
    """Upstream's best: concats become insertions, whose producers then lose their own buffers."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        for function in ops_named(module, "func.func"):
            if "sym_visibility" in function.attributes:
                continue
            old = function.attributes.get("arg_attrs")
            marked = [
                {"bufferization.writable": ir.BoolAttr.get(False)}
                | ({entry.name: entry.attr for entry in old[i]} if old else {})
                for i in range(len(function.attributes["function_type"].value.inputs))
            ]
            function.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, marked)))
        patterns = "{ transform.apply_patterns.tensor.decompose_concat }"
        script = MATCH.format("func.func") + f"transform.apply_patterns to %op {patterns} : !any"
        run_passes(
            module, "convert-elementwise-to-linalg,canonicalize,func.func(lower-vector-mask)"
        )
        run_transform(module, script.replace("!any", "!transform.any_op"))
        options = (
            "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
        )
        options += " allow-return-allocs-from-loops allow-unknown-ops"
        run_passes(module, f"eliminate-empty-tensors,one-shot-bufferize{{{options}}}")
        run_passes(module, "canonicalize,cse,canonicalize", patterns="all")
        return str(module)
