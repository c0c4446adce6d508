"""As a stage, abut keeps the destinations that it is given, and finds the rest a place."""

import re

import abut
import destination_programs
import numpy as np
import pytest
from destination_programs import costs
from staging import TYPES, explained, proved, refusal

WRITABLE = "{bufferization.writable = true}"
INDICES = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n"


@pytest.mark.parametrize("seed", range(16))
def test_no_more_copies_or_buffers_than_one_shot(seed):
    destination_programs.check(destination_programs.generate(seed))


def test_an_update_stays_in_place():
    text = """!m = tensor<4x4xf32>
    func.func @main(%x: !m, %low: f32) -> !m {
      %z = abut.zeros : () -> !m
      %p = linalg.matmul ins(%x, %x : !m, !m) outs(%z : !m) -> !m
      %r = linalg.map outs(%p : !m) (%old: f32) {
        %v = arith.maximumf %old, %low : f32
        linalg.yield %v : f32 }
      return %r : !m }"""
    assert costs(proved(text)) == (0, 1)


def test_a_given_buffer_is_the_one_that_is_written():
    text = f"""{TYPES}func.func @main(%x: !t, %scratch: memref<8xf32>) -> !w {{
      %s = bufferization.to_tensor %scratch restrict writable : memref<8xf32> to !t
      %a = linalg.add ins(%x, %x : !t, !t) outs(%s : !t) -> !t
      %b = arith.negf %x : !t
      %c = abut.concat %a, %b : (!t, !t) -> !w
      return %c : !w }}"""
    assert re.search(r"linalg.add .*outs\(%arg1", proved(text))
    assert "the program gives linalg.add a buffer to write" in str(explained(text))


def test_a_while_loop_starts_from_fills():
    text = f"""{TYPES}func.func @main(%v: f32, %n: index) -> (!t, !t) {{ {INDICES}
      %z = abut.zeros : () -> !t
      %r:3 = scf.while (%p = %z, %q = %z, %i = %c0) : (!t, !t, index) -> (!t, !t, index) {{
        %go = arith.cmpi slt, %i, %n : index
        scf.condition(%go) %p, %q, %i : !t, !t, index
      }} do {{ ^body(%p: !t, %q: !t, %i: index):
        %a = tensor.insert %v into %p[%c0] : !t
        %b = tensor.insert %v into %q[%c1] : !t
        %j = arith.addi %i, %c1 : index
        scf.yield %a, %b, %j : !t, !t, index }}
      return %r#0, %r#1 : !t, !t }}"""
    assert costs(proved(text)) == (0, 2)


def insertion(before, after=""):
    """Inserts `%s` at a dynamic offset."""
    return f"""{TYPES}func.func @main(%x: !t, %at: index, %w: !w {WRITABLE}, %m: memref<f32>)
        -> !w {{ {before}
      %r = tensor.insert_slice %s into %w[%at] [8] [1] : !t into !w {after}
      return %r : !w }}"""


SUM = "%s = arith.addf %x, %x : !t\n"
KEEP = "\n%e = tensor.extract {}[%at] : {}\n memref.store %e, %m[] : memref<f32>"
LOW = "%low = tensor.extract_slice %w[0] [8] [1] : !w to !t\n"


def test_a_sum_is_computed_at_a_dynamic_offset():
    assert costs(proved(insertion(SUM))) == (0, 0)


def test_a_sum_waits_until_its_slice_is_free():
    assert costs(proved(insertion(SUM + KEEP.format("%w", "!w")))) == (0, 0)


def test_rows_are_computed_where_a_loop_inserts_them():
    text = f"""{TYPES}!m = tensor<4x8xf32>
    func.func @main(%x: !t, %w: !m {WRITABLE}) -> !m {{ {INDICES}
      %c4 = arith.constant 4 : index
      %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%old = %w) -> !m {{
        %k = arith.index_cast %i : index to i32
        %f = arith.sitofp %k : i32 to f32
        %scale = tensor.splat %f : !t
        %row = arith.mulf %x, %scale : !t
        %new = tensor.insert_slice %row into %old[%i, 0] [1, 8] [1, 1] : !t into !m
        scf.yield %new : !m }}
      return %r : !m }}"""
    assert costs(proved(text))[0] == 0


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (insertion(SUM, KEEP.format("%s", "!t")), "is also used by tensor.extract"),
        (insertion(LOW + "%s = arith.addf %x, %low : !t"), "as it was, so the slice cannot"),
        (
            insertion(LOW + "%s = linalg.add ins(%low, %x : !t, !t) outs(%low : !t) -> !t"),
            "starts from a part of the same tensor",
        ),
    ],
    ids=["other use", "reads the whole", "another part"],
)
def test_an_insertion_is_copied_for_the_reason_given(text, reason):
    destination_programs.check(text)
    assert reason in str(explained(text))


def calling(layout):
    return f"""!m = tensor<4x7xf32>
    func.func private @kernel(%x: !m, %out: !m {{bufferization.writable = true,
        bufferization.buffer_layout = {layout}}}) -> !m attributes {{no_inline}} {{
      %r = linalg.add ins(%x, %x : !m, !m) outs(%out : !m) -> !m
      return %r : !m }}
    func.func @main(%x: !m) -> tensor<4x14xf32> {{
      %e = tensor.empty() : !m
      %a = func.call @kernel(%x, %e) : (!m, !m) -> !m
      %b = arith.negf %x : !m
      %c = abut.concat %b, %a axis = 1 : (!m, !m) -> tensor<4x14xf32>
      return %c : tensor<4x14xf32> }}"""


@pytest.mark.parametrize(
    "layout", ["strided<[?, 1], offset: ?>", "affine_map<(i, j)[o, s] -> (i * s + j + o)>"]
)
def test_a_call_writes_its_slot(layout):
    assert costs(proved(calling(layout))) == (0, 1)


def test_a_callee_that_takes_other_strides_does_not():
    text = calling("strided<[7, 1], offset: ?>")
    assert costs(proved(text)) == (1, 2)
    assert "the callee's destination cannot have the strides" in str(explained(text))


def donating(mark, body="%r = arith.subf %g, %w : !t"):
    return f"{TYPES}func.func @main(%g: !t, %w: !t {{{mark}}}) -> !t {{ {body}\n return %r : !t }}"


@pytest.mark.parametrize("mark", ["tf.aliasing_output = 0 : i32", "jax.buffer_donor = true"])
def test_a_donated_argument_holds_its_result(mark):
    text = proved(donating(mark))
    assert costs(text) == (0, 0) and "return %arg1" in text
    assert costs(proved(donating(mark), deallocate=True)) == (0, 1)
    assert costs(proved(donating(f"{mark}, bufferization.writable = false"))) == (0, 1)


def test_a_donated_argument_that_is_read_in_another_order_is_not_overwritten():
    reverse = """%e = tensor.empty() : !t
    %r = linalg.generic {iterator_types = ["parallel"],
        indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>]}
      ins(%w : !t) outs(%e : !t) { ^body(%a: f32, %b: f32): linalg.yield %a : f32 } -> !t"""
    assert costs(proved(donating("tf.aliasing_output = 0 : i32", reverse))) == (0, 1)


def test_a_compiled_program_writes_no_donated_argument():
    g, w = np.float32([range(8), range(8, 16)])
    assert (abut.compile(donating("tf.aliasing_output = 0 : i32"))(g, w) == -8).all()
    assert w.tolist() == list(range(8, 16))


def pair(part, whole, axis=0, mark="", inplace=""):
    return f"""!p = tensor<{part}>
    func.func @main(%x: !p, %y: !p) -> tensor<{whole}> {{
      %a = linalg.add ins(%x, %y : !p, !p) outs(%x : !p) -> !p
      %b = linalg.mul {mark} ins(%x, %y : !p, !p) outs(%x : !p) -> !p
      %c = abut.concat {inplace} %a, %b axis = {axis} : (!p, !p) -> tensor<{whole}>
      return %c : tensor<{whole}> }}"""


# The arguments of `pair`, the alignment, the copies, and their reason.
HARDWARE = {
    "aligned": (("16xf32", "32xf32"), 64, 0, None),
    "unaligned": (("7xf32", "14xf32"), 64, 1, "multiple of slot_alignment"),
    "aligned rows": (("?x16xf32", "?x16xf32"), 64, 0, None),
    "dynamic offset": (("?xf32", "?xf32"), 8, 1, "multiple of slot_alignment"),
    "whole bytes": (("4xi4", "8xi4"), 1, 0, None),
    "half a byte": (("3xi4", "6xi4"), 1, 1, "inside a byte"),
    "contiguous": (("2x3xf32", "4x3xf32", 0, "{abut.contiguous}"), 1, 0, None),
    "gaps": (("2x3xf32", "2x6xf32", 1, "{abut.contiguous}"), 1, 1, "contiguous destination"),
}


@pytest.mark.parametrize("name", HARDWARE)
def test_hardware_refuses_a_slot(name):
    arguments, alignment, copies, reason = HARDWARE[name]
    assert costs(proved(pair(*arguments), slot_alignment=alignment))[0] == copies
    if reason:
        assert reason in str(explained(pair(*arguments), slot_alignment=alignment))
        assert reason in refusal(pair(*arguments, inplace="inplace"), slot_alignment=alignment)


def test_hardware_has_a_say_in_an_insertion():
    assert costs(proved(insertion(SUM), slot_alignment=4)) == (0, 0)
    assert costs(proved(insertion(SUM), slot_alignment=8)) == (1, 1)


@pytest.mark.parametrize("options", [{}, {"arena": True, "out_params": True}])
def test_buffers_are_as_aligned_as_their_slots(options):
    text = pair("64xf32", "128xf32").replace("return %c", "%r = arith.negf %c : !r\n return %r")
    text = proved(f"!r = tensor<128xf32>\n{text}", slot_alignment=256, **options)
    assert set(re.findall(r"alignment = (\d+)", text)) == {"256"}


@pytest.mark.parametrize("alignment", [0, 3, True, "8"])
def test_an_alignment_is_a_power_of_two(alignment):
    with pytest.raises(abut.Error, match="must be a power of two"):
        abut.lower(pair("2xf32", "4xf32"), slot_alignment=alignment)
