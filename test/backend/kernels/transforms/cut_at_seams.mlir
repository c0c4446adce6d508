// RUN: abut-opt %s --abut-kernels=cut-at-seams | filecheck %s

// The reader of the concat becomes two nests, and the concat is never stored.
// CHECK-NOT: tmp
// CHECK: out0[48*i0 + i1] = tanh(exp(arg0[16*i0 + i1]))
// CHECK-NOT: tmp
// CHECK: out0[48*i0 + i1 + 16] = tanh(log(arg1[32*i0 + i1]))
!a = tensor<4x16xf32>
!b = tensor<4x32xf32>
!both = tensor<4x48xf32>
func.func @main(%x: !a, %y: !b) -> !both {
  %e = tensor.empty() : !a
  %f = tensor.empty() : !b
  %g = tensor.empty() : !both
  %a = linalg.exp ins(%x : !a) outs(%e : !a) -> !a
  %b = linalg.log ins(%y : !b) outs(%f : !b) -> !b
  %joined = abut.concat %a, %b axis = 1 : (!a, !b) -> !both
  %r = linalg.tanh ins(%joined : !both) outs(%g : !both) -> !both
  return %r : !both
}
