"""The checker refuses plans that are corrupted on purpose."""

import abut
import pytest
from abut.bridge.mlir import ir, new_context
from abut.passes.bufferize import views
from abut.passes.bufferize.place import decision
from abut.passes.check_buffers import check_buffers
from buffers import bufferized
from programs import generate

# Locations are what pairs an op on buffers with its twin on tensors.
TENSORS = """
!t = tensor<2xf32>
func.func @f(%x: !t) -> (tensor<4xf32>, !t) {
  %e = tensor.empty() : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t loc("a")
  %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t loc("b")
  %c = tensor.concat dim(0) %a, %b : (!t, !t) -> tensor<4xf32>
  %t = linalg.div ins(%a, %b : !t, !t) outs(%e : !t) -> !t loc("t")
  %u = linalg.max ins(%a, %b : !t, !t) outs(%e : !t) -> !t loc("u")
  %d = linalg.sub ins(%t, %u : !t, !t) outs(%a : !t) -> !t loc("d")
  return %c, %d : tensor<4xf32>, !t
}"""
BUFFERS = """
!m = memref<2xf32>
!s = memref<2xf32, strided<[1], offset: {offset}>>
!first = memref<2xf32, strided<[1]>>
func.func @f(%x: !m) -> (memref<4xf32>, !m) {{
  %c = memref.alloc() : memref<4xf32>
  %view = memref.subview %c[0] [2] [1] : memref<4xf32> to !first
  %a = memref.cast %view : !first to !m
  %b = memref.subview %c[{offset}] [2] [1] : memref<4xf32> to !s
  %t = memref.alloc() : !m
  %u = memref.alloc() : !m
  %d = memref.alloc() : !m
  linalg.add ins(%x, %x : !m, !m) outs(%a : !m) loc("a")
  linalg.mul ins(%x, %x : !m, !m) outs(%b : !s) loc("b")
  linalg.div ins(%a, %b : !m, !s) outs(%{t} : !m) loc("t")
  linalg.max ins(%a, %b : !m, !s) outs(%{u} : !m) loc("u")
  linalg.sub ins(%{t}, %{u} : !m, !m) outs(%{d} : !m) loc("d")
  return %c, %{result} : memref<4xf32>, !m
}}"""


def check(offset=2, t="t", u="u", d="d", result=None):
    buffers = BUFFERS.format(offset=offset, t=t, u=u, d=d, result=result or d)
    with new_context(), ir.Location.unknown():
        return check_buffers(ir.Module.parse(TENSORS), ir.Module.parse(buffers))


@pytest.mark.parametrize("plan", [{}, {"d": "t"}], ids=["apart", "reused when dead"])
def test_a_sound_plan_is_proved(plan):
    assert [remark.message for remark in check(**plan)] == ["@f: every read is proved right"]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        pytest.param({"offset": 1}, r"div operand 0 at \[1\] holds another", id="slots overlap"),
        pytest.param({"d": "a"}, r"result 0 at \[0\] holds another", id="write after sealing"),
        pytest.param({"u": "t"}, r"sub operand 0 at \[0\] holds another", id="reused too early"),
        pytest.param({"t": "x"}, "writes to an argument", id="argument written"),
        pytest.param({"d": "t", "result": "d"}, "result 1 .* never written", id="never written"),
    ],
)
def test_a_corrupt_plan_is_refused(plan, message):
    with pytest.raises(abut.Error, match=message):
        check(**plan)


UPDATED = """
!t = tensor<2xf32>
func.func @main(%x: !t) -> (tensor<4xf32>, !t) {
  %c0 = arith.constant 0 : index
  %k = arith.constant 7.0 : f32
  %a = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %b = linalg.mul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %c = abut.concat %a, %b : (!t, !t) -> tensor<4xf32>
  %r = tensor.insert %k into %c[%c0] : tensor<4xf32>
  %d = linalg.sub ins(%a, %x : !t, !t) outs(%x : !t) -> !t
  return %r, %d : tensor<4xf32>, !t
}"""


def test_the_pipeline_refuses_slots_that_overlap(monkeypatch):
    subview = views.View.subview

    def at_the_start(slot, box, kept, emit):
        return subview(slot, box.dense([n * 0 for n in box.offsets], box.sizes), kept, emit)

    monkeypatch.setattr(views.View, "subview", at_the_start)
    with pytest.raises(abut.Error, match="buffer check"):
        bufferized(UPDATED)


def test_the_pipeline_refuses_a_write_to_a_sealed_home(monkeypatch):
    def everything_is_writable(sweep):
        sweep.plan.writable.update(sweep.plan.places)

    monkeypatch.setattr(decision._Placer, "obstacle", lambda *_: None)
    monkeypatch.setattr(decision._Placer, "find_writable", everything_is_writable)
    with pytest.raises(abut.Error, match=r"buffer check: linalg\.sub operand 0"):
        bufferized(UPDATED)


@pytest.mark.parametrize("seed", range(10))
def test_static_straight_line_programs_need_no_samples(seed):
    (remark,) = bufferized(generate(seed, static=True).text).proofs
    assert remark.message == "@main: every read is proved right"
