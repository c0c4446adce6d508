// RUN: abut-opt %s --abut-kernels=fold-constants | filecheck %s

// CHECK-NOT: sqrt
// CHECK: out0[i0] = arg0[i0] * const0[i0]
!t = tensor<4xf32>
func.func @main(%x: !t) -> !t {
  %variance = arith.constant dense<[1.0, 4.0, 9.0, 16.0]> : !t
  %e = tensor.empty() : !t
  %scale = linalg.sqrt ins(%variance : !t) outs(%e : !t) -> !t
  %r = linalg.mul ins(%x, %scale : !t, !t) outs(%e : !t) -> !t
  return %r : !t
}
