// RUN: abut-opt %s --abut-kernels=fuse-chains | filecheck %s

// The activation joins its product, and the sums are never stored.
// CHECK-NOT: tmp
// CHECK: out0[32*i0 + i1] = tanh(reduce(r0 < 64;
func.func @main(%a: tensor<8x64xf32>, %b: tensor<64x32xf32>) -> tensor<8x32xf32> {
  %zeros = abut.zeros : () -> tensor<8x32xf32>
  %p = linalg.matmul ins(%a, %b : tensor<8x64xf32>, tensor<64x32xf32>) outs(%zeros : tensor<8x32xf32>) -> tensor<8x32xf32>
  %r = linalg.tanh ins(%p : tensor<8x32xf32>) outs(%zeros : tensor<8x32xf32>) -> tensor<8x32xf32>
  return %r : tensor<8x32xf32>
}
