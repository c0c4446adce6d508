// RUN: abut-opt %s --abut-kernels=inline-computations | filecheck %s

// A product scales its factor as it reads it.
// CHECK-NOT: tmp
// CHECK: reduce(r0 < 64; {{.*}} * (arg1[i1 + 32*r0] * 0.125)))
!w = tensor<64x32xf32>
func.func @main(%a: tensor<8x64xf32>, %k: !w) -> tensor<8x32xf32> {
  %scale = arith.constant dense<0.125> : !w
  %e = tensor.empty() : !w
  %b = linalg.mul ins(%k, %scale : !w, !w) outs(%e : !w) -> !w
  %zeros = abut.zeros : () -> tensor<8x32xf32>
  %r = linalg.matmul ins(%a, %b : tensor<8x64xf32>, tensor<64x32xf32>) outs(%zeros : tensor<8x32xf32>) -> tensor<8x32xf32>
  return %r : tensor<8x32xf32>
}
