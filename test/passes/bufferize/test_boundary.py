"""As a stage, abut lets its user say what happens at a function's boundary."""

import abut
import numpy as np
import pytest
from dialect_support import assert_computes, counting, transformed
from staging import TWO_PARTS, TYPES, assert_is_placed, explained, lowered, refusal

UPDATE = """func.func @main(%ring: !w {{{}}}, %x: !t) -> !w {{
  %r = tensor.insert_slice %x into %ring[4] [8] [1] : !t into !w
  return %r : !w }}"""
WRITABLE = "bufferization.writable = true"
STRIDED = "bufferization.buffer_layout = strided<[2]>"


@pytest.mark.parametrize("attribute", ["", "bufferization.writable = false", WRITABLE])
def test_only_a_writable_argument_is_written(attribute):
    text = lowered(UPDATE.format(attribute))
    assert ("memref.alloc" in text) == (attribute != WRITABLE)
    assert "writable" not in text


def test_a_program_never_writes_an_argument_and_takes_contiguous_ones():
    ring, x = counting(16), counting(8, start=50)
    assert_computes(
        TYPES + UPDATE.format(f"{WRITABLE}, {STRIDED}"), [ring, x], np.r_[ring[:4], x, ring[12:]]
    )
    assert ring.tolist() == counting(16).tolist()


def test_insertions_that_cover_a_writable_argument_stay_in_it():
    text = lowered(f"""func.func @main(%out: !w {{{WRITABLE}}}, %x: !t, %y: !t) -> !w {{
      %p = tensor.insert_slice %x into %out[0] [8] [1] : !t into !w
      %q = tensor.insert_slice %y into %p[8] [8] [1] : !t into !w
      return %q : !w }}""")
    assert "memref.alloc" not in text


GIVEN = """func.func @main(%x: !t, %out: memref<16xf32>, %i: index) -> f32 {{ {parts} {before}
  bufferization.materialize_in_destination %c in {restrict} writable %out
    : (!w, memref<16xf32>) -> ()
  {after} return %v : f32 }}"""
LOAD = "%v = memref.load %out[%i] : memref<16xf32>"
STORE_THEN_READ = """%k = arith.constant 9.0 : f32
  memref.store %k, %out[%i] : memref<16xf32>
  %l = math.exp %a : !t
  %v = tensor.extract %l[%i] : !t"""


@pytest.mark.parametrize(
    ("before", "restrict", "after", "reason"),
    [
        ("", "restrict", LOAD, None),
        (LOAD, "restrict", "", "the given buffer is made or used after it is computed"),
        ("", "", LOAD, "mark this `restrict`"),
        ("", "restrict", STORE_THEN_READ, "its slot is updated in place while it is still needed"),
    ],
)
def test_a_given_buffer_is_written_early_only_if_nothing_can_tell(before, restrict, after, reason):
    source = GIVEN.format(parts=TWO_PARTS, before=before, restrict=restrict, after=after)
    explanation = explained(TYPES + source)
    assert explanation.copies == bool(reason)
    assert (reason or "aliased") in str(explanation)


def test_out_params_take_the_place_of_results():
    source = f"""func.func @main(%x: !t, %n: index) -> (!w, index, !w) {{ {TWO_PARTS}
      return %c, %n, %c : !w, index, !w }}"""
    text = lowered(source, out_params=True)
    assert "%arg2: memref<16xf32>, %arg3: memref<16xf32>) -> index" in text
    assert (text.count("memref.alloc"), text.count("memref.copy")) == (0, 1)


def test_the_size_of_an_out_param_is_checked():
    text = lowered(
        """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %n = arith.negf %x : tensor<?xf32>
      return %n : tensor<?xf32> }""",
        out_params=True,
    )
    assert text.index("but its destination has") < text.index("linalg.generic")
    assert "memref.alloc" not in text


def test_a_call_of_a_public_function_passes_out_params():
    source = f"""func.func @join(%x: !t) -> !w attributes {{no_inline}} {{
      {TWO_PARTS} return %c : !w }}
    func.func @main(%x: !t) -> !w {{ %r = func.call @join(%x) : (!t) -> !w return %r : !w }}"""
    result = abut.lower(TYPES + source, out_params=True, deallocate=True)
    assert [each.message.partition(": ")[2] for each in result.diagnostics] == [
        "every read is proved right"
    ] * 2
    dynamic = source.replace("-> !w", "-> tensor<?xf32>").replace(": !w }", ": tensor<?xf32> }")
    assert "would have to know its size" in refusal(dynamic, out_params=True)


def test_with_deallocation_the_caller_can_free_each_result():
    source = (
        f"func.func @main(%x: !t) -> (!w, !t, !t) {{ {TWO_PARTS} return %c, %a, %x : !w, !t, !t }}"
    )
    assert lowered(source).count("memref.alloc") == 1
    assert lowered(source, deallocate=True).count("memref.alloc") == 3


def test_the_options_are_for_buffers_only():
    with pytest.raises(abut.Error, match="options of the level buffers"):
        abut.lower("", "linalg", deallocate=True)


SPACES = """func.func @main(%x: !t, %i: index) -> f32 {{
  %e = bufferization.alloc_tensor() {{memory_space = {0}}} : !t
  %f = bufferization.alloc_tensor() {{memory_space = {1}}} : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %b = linalg.mul ins(%x, %x : !t, !t) outs(%f : !t) -> !t
  %c = abut.concat {2} %a, %b : (!t, !t) -> !w
  %v = tensor.extract %c[%i] : !w
  return %v : f32 }}"""
WORKGROUP = "#gpu.address_space<workgroup>"


def test_a_home_is_in_the_memory_space_of_its_operands():
    text = lowered(SPACES.format(WORKGROUP, WORKGROUP, "inplace"))
    assert_is_placed(text)
    assert f"memref<16xf32, {WORKGROUP}>" in text


def test_operands_in_two_memory_spaces_cannot_share_a_buffer():
    source = SPACES.format("3 : i64", "5 : i64", "")
    assert "memref<8xf32, 5> to memref<8xf32, strided<[1], offset: 8>, 3>" in lowered(source)
    assert "because it is in another memory space" in str(explained(TYPES + source))
    message = refusal(SPACES.format("3 : i64", "5 : i64", "inplace"))
    assert "must copy operand 1: it is in another memory space" in message
    assert "(concat C12)" in message


def test_a_given_buffer_takes_values_that_name_no_memory_space():
    source = GIVEN.format(parts=TWO_PARTS, before="", restrict="restrict", after=LOAD)
    assert_is_placed(lowered(source.replace("memref<16xf32>", "memref<16xf32, 3>")))


def test_a_result_is_copied_to_the_default_memory_space():
    source = SPACES.format("3", "3", "").replace("-> f32", "-> !w").replace("%v : f32", "%c : !w")
    assert "a result lies in the default memory space" in str(explained(TYPES + source))


def test_native_code_has_one_memory_space():
    x, source = counting(8), SPACES.format("3 : i64", "5 : i64", "inplace")
    assert abut.compile(TYPES + source)(x, 10) == x[2] ** 2


SOURCE = f"{TYPES}func.func @main(%x: !t) -> !w {{ {TWO_PARTS} return %c : !w }}"


@pytest.mark.parametrize(
    "pipeline",
    [
        "builtin.module(abut-raise,func.func(cse,canonicalize),abut-bufferize{out-params},cse)",
        " builtin.module( func.func(abut-raise, cse), abut-bufferize{out_params=true place=1} ) ",
        "any(canonicalize{top-down=false},abut-to-buffers{out-params deallocate=false})",
    ],
)
def test_a_pass_pipeline_mixes_both_kinds(pipeline):
    text = transformed(SOURCE, pipeline)
    assert_is_placed(text)
    assert "%arg1: memref<16xf32>" in text


def test_a_nested_pipeline_runs_only_on_the_nested_module():
    inner = SOURCE.removeprefix(TYPES)
    pipeline = "builtin.module(builtin.module(cse,abut-bufferize))"
    outer, nested = transformed(f"{SOURCE} module @inner {{ {inner} }}", pipeline).split("@inner")
    assert "abut.concat" in outer
    assert_is_placed(nested)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("builtin.module(abut-bufferize{fast})", "there is no option fast; it has place"),
        ("builtin.module(abut-bufferize{place=maybe})", "place is 'maybe', not true or false"),
        ("builtin.module(gpu.module(abut-raise))", "not on gpu.module"),
        ("builtin.module(abut-raise", "invalid pass pipeline"),
        ("builtin.module(abut-raise,no-such-pass)", "no-such-pass"),
    ],
)
def test_a_wrong_pipeline(pipeline, message):
    with pytest.raises(abut.Error, match=message):
        transformed(SOURCE, pipeline)
