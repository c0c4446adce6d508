"""As a stage, abut frees buffers early, or plans them in arenas. The checker proves each plan."""

import re

import abut
import numpy as np
import pytest
from staging import TYPES, proved

BIG = "!m = tensor<16x16xf32>\n!v = tensor<16xf32>\n!d = tensor<?x16xf32>\n"
MATRIX = 16 * 16 * 4
INDICES = "%c0 = arith.constant 0 : index\n %c1 = arith.constant 1 : index\n"


def product(result, left, right="%x", type="!m"):
    return f"""{result}.z = abut.zeros_like {left} : ({type}) -> {type}
    {result} = linalg.matmul ins({left}, {right} : {type}, !m)
      outs({result}.z : {type}) -> {type}\n"""


def exp(result, source, type="!m"):
    return f"""{result}.e = abut.empty_like {source} : ({type}) -> {type}
    {result} = linalg.exp ins({source} : {type}) outs({result}.e : {type}) -> {type}\n"""


def chain(count, step, **arguments):
    return "".join(step(f"%v{i + 1}", f"%v{i}", **arguments) for i in range(count))


def function(body, result, type="!m", arguments="", head="func.func @main", attributes=""):
    signature = f"(%v0: {type}, %x: !m{arguments}) -> {type} {attributes}"
    return f"{head}{signature} {{\n{INDICES}{body} return {result} : {type} }}\n"


def planned(text, **options):
    return proved(BIG + text, **{"arena": True, "out_params": True} | options)


def arena_bytes(text):
    assert "memref.alloc" not in text
    return int(re.findall(r"abut.arena_bytes = (\d+)", text)[-1])


def most_live(text):
    live = most = 0
    for name in re.findall(r"memref\.(alloc|dealloc)\b|call @", text):
        most = max(most, live := live + (-1 if name == "dealloc" else 1))
    return most


CALLEE = function(
    product("%a", "%v0") + product("%b", "%a"),
    "%b",
    head="func.func private @twice",
    attributes="attributes {no_inline}",
)


def call(result, source):
    return f"{result} = func.call @twice({source}, %x) : (!m, !m) -> !m\n"


def branch(result, source):
    return f"""{result} = scf.if %flag -> !m {{ {exp("%p", source)} scf.yield %p : !m }}
      else {{ scf.yield %x : !m }}\n"""


@pytest.mark.parametrize("step", [product, call, branch])
def test_a_buffer_is_freed_after_its_last_use(step):
    source = CALLEE + function(chain(6, step), "%v6", arguments=", %flag: i1")
    assert most_live(planned(source, arena=False, deallocate=True).partition("@main")[2]) == 2


def test_a_buffer_is_not_freed_while_a_tensor_of_it_is_in_use():
    body = product("%a", "%v0") + '%b = "my.view"(%a) : (!m) -> !m\n' + product("%c", "%x")
    source = BIG + function(body + product("%d", "%b", "%c"), "%d")
    text = abut.lower(source, deallocate=True).text
    assert text.rindex("linalg.matmul") < text.index("memref.dealloc")


def test_a_chain_of_products_needs_two_buffers():
    text = planned(function(chain(6, product), "%v6"))
    assert arena_bytes(text) == 2 * MATRIX
    assert f"%arg3: memref<{2 * MATRIX}xi8> {{abut.arena_alignment = 64 : i64}})" in text


def test_an_elementwise_op_reuses_an_operand_only_if_it_dies():
    assert arena_bytes(planned(function(chain(5, exp), "%v5"))) == MATRIX
    body = chain(2, exp) + product("%r", "%v1", "%v2")
    assert arena_bytes(planned(function(body, "%r"))) == 2 * MATRIX


def test_a_transpose_does_not_reuse_its_operand():
    body = """%e = tensor.empty() : !m
      %t = linalg.transpose ins(%v1 : !m) outs(%e : !m) permutation = [1, 0]\n"""
    source = function(exp("%v1", "%v0") + body + product("%r", "%t"), "%r")
    assert arena_bytes(planned(source)) == 2 * MATRIX


@pytest.mark.parametrize(("attribute", "more"), [("", 0), ("{abut.contiguous}", MATRIX)])
def test_a_dying_operand_is_computed_in_the_slot_that_replaces_it(attribute, more):
    body = product("%a", "%v0").replace("linalg.matmul", f"linalg.matmul {attribute}")
    body += exp("%b", "%a")
    body += """%z = abut.zeros : () -> !m
      %c = abut.concat %b, %z axis = 1 : (!m, !m) -> tensor<16x32xf32>
      %s = tensor.extract_slice %c[0, 1] [16, 16] [1, 1] : tensor<16x32xf32> to !m\n"""
    assert arena_bytes(planned(function(body + product("%r", "%s"), "%r"))) == 2 * MATRIX + more


def test_independent_ops_are_ordered_for_a_low_peak():
    body = "".join(product(f"%p{i}", "%x", each) for i, each in enumerate(["%x", "%y", "%w"]))
    for i in range(3):
        body += f"""%z{i} = abut.zeros : () -> !v
          %s{i} = linalg.matvec ins(%p{i}, %v0 : !m, !v) outs(%z{i} : !v) -> !v\n"""
    body += "%t = arith.addf %s0, %s1 : !v\n %r = arith.addf %t, %s2 : !v\n"
    assert arena_bytes(planned(function(body, "%r", "!v", ", %y: !m, %w: !m"))) < 2 * MATRIX


def test_a_loop_and_a_callee_share_the_arena():
    inner = product("%p", "%s") + product("%q", "%p")
    body = f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %f) -> f32 {{
      %s = abut.full value = %sum : (f32) -> !m
      {inner} %e = tensor.extract %q[%c0, %c1] : !m
      %g = func.call @corner(%x, %x) : (!m, !m) -> f32
      %next = arith.addf %e, %g : f32
      scf.yield %next : f32 }}\n"""
    callee = f"""func.func private @corner(%v0: !m, %x: !m) -> f32 attributes {{no_inline}} {{
      {INDICES} {chain(2, product)} %e = tensor.extract %v2[%c0, %c1] : !m return %e : f32 }}"""
    main = (
        f"func.func @main(%x: !m, %f: f32, %n: index) -> f32 {{ {INDICES}{body} return %r : f32 }}"
    )
    assert arena_bytes(planned(callee + main)) == 2 * MATRIX


def test_each_memory_space_has_an_arena():
    body = """%e = bufferization.alloc_tensor() {memory_space = 3 : i64} : !m
      %a = linalg.exp ins(%v0 : !m) outs(%e : !m) -> !m\n"""
    text = planned(function(body + exp("%b", "%a") + product("%r", "%b"), "%r"))
    assert re.findall(r"%arg\d: memref<(\d+)xi8(, 3)?>", text) == [("1024", ""), ("1024", ", 3")]
    assert arena_bytes(text) == 2 * MATRIX


DYNAMIC = function(chain(6, product, type="!d"), "%v6", "!d")


def test_a_function_gives_the_size_of_a_dynamic_arena():
    text = planned(DYNAMIC)
    assert "memref.alloc" not in text and "abut.arena_bytes = @main_arena_bytes" in text
    assert "the arena is too small" in text
    sizer = "func.func @main_arena_bytes" + text.partition("func.func @main_arena_bytes")[2]
    rows = [np.zeros((n, 16), np.float32) for n in (5, 16, 5)]
    assert abut.compile(f"module {{ {sizer}")(*rows) == 2 * 5 * 16 * 4


def test_checks_can_be_left_out():
    assert "cf.assert" not in planned(DYNAMIC, checks=False)
    source = BIG + function("%r = arith.addf %v0, %y : !d\n", "%r", "!d", ", %y: !d")
    texts = [abut.lower(source, "linalg", checks=each).text for each in (True, False)]
    assert ["cf.assert" in text for text in texts] == [True, False]


STAYING = {
    "it may be returned": function(product("%r", "%v0"), "%r"),
    "not known on entry": """func.func @main(%x: tensor<1xindex>, %f: f32) -> f32 {
      %c0 = arith.constant 0 : index
      %n = tensor.extract %x[%c0] : tensor<1xindex>
      %a = abut.full %n value = %f : (index, f32) -> tensor<?xf32>
      %b = math.exp %a : tensor<?xf32>
      "my.show"(%b) : (tensor<?xf32>) -> ()
      return %f : f32 }""",
    "scf.forall, which may run its body several times": """func.func @main(%x: !m) {
      scf.forall (%i) in (4) { %b = math.exp %x : !m "my.show"(%b, %i) : (!m, index) -> () }
      return }""",
    "scf.for hands it on": """func.func @main(%x: memref<4xf32>, %k: index, %n: index) {
      %r = scf.for %i = %k to %n step %n iter_args(%old = %x) -> memref<4xf32> {
        %new = memref.alloc() : memref<4xf32>
        memref.copy %old, %new : memref<4xf32> to memref<4xf32>
        scf.yield %new : memref<4xf32> }
      memref.copy %r, %x : memref<4xf32> to memref<4xf32>
      return }""",
    "@main is recursive": """func.func @main(%x: !m) {
      %b = math.exp %x : !m
      func.call @main(%b) : (!m) -> ()
      return }""",
}


@pytest.mark.parametrize("reason", STAYING)
def test_what_cannot_be_planned_stays_an_allocation(reason):
    lowered = abut.lower(TYPES + BIG + STAYING[reason], arena=True)
    remarks = [each for each in lowered.diagnostics if "stays an allocation" in each.message]
    assert 0 < len(remarks) == lowered.text.count("memref.alloc(")
    assert all(reason in each.message and each.position.line for each in remarks)


WIDTHS = """%a = arith.fptosi %v0 : !m to tensor<16x16xi8>
  %b = math.exp %x : !m
  %c = arith.sitofp %a : tensor<16x16xi8> to !m
""" + product("%r", "%b", "%c")


@pytest.mark.parametrize("source", [function(WIDTHS, "%r"), DYNAMIC], ids=["widths", "dynamic"])
def test_the_checker_refuses_a_wrong_plan(source, monkeypatch):
    def overlapping(intervals, sizes, *_):
        return [0] * len(sizes), max(sizes, key=lambda each: isinstance(each, int) and each)

    monkeypatch.setattr("abut.passes.bufferize.memory.arenas.plan_arena", overlapping)
    (error,) = abut.lower(BIG + source, arena=True, out_params=True).diagnostics
    assert error.severity == "error" and "buffer check" in error.message
