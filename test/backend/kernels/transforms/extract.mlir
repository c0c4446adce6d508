// RUN: abut-opt %s --abut-kernels=extract | filecheck %s

// A slot of a concat is only an offset and a stride.
// CHECK: nest i0 < 4, i1 < 8
// CHECK-NEXT: out0[16*i0 + i1] = exp(arg0[8*i0 + i1])
// CHECK-NEXT: nest i0 < 4, i1 < 8
// CHECK-NEXT: out0[16*i0 + i1 + 8] = arg0[8*i0 + i1]
!t = tensor<4x8xf32>
func.func @main(%x: !t) -> tensor<4x16xf32> {
  %e = tensor.empty() : !t
  %a = linalg.exp ins(%x : !t) outs(%e : !t) -> !t
  %r = abut.concat %a, %x axis = 1 : (!t, !t) -> tensor<4x16xf32>
  return %r : tensor<4x16xf32>
}
