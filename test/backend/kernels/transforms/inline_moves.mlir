// RUN: abut-opt %s --abut-kernels=inline-moves | filecheck %s

// Keys that are repeated over three heads, reshaped and transposed are read where they lie.
// CHECK-NOT: tmp
// CHECK: nest i0 < 2, i1 < 3, i2 < 40
// CHECK-NEXT: reduce(r0 < 32; {{.*}} * arg1[1280*i0 + 32*i2 + r0])
func.func @main(%q: tensor<6x1x32xf32>, %k: tensor<2x40x32xf32>) -> tensor<6x1x40xf32> {
  %e = tensor.empty() : tensor<2x3x40x32xf32>
  %repeated = linalg.broadcast ins(%k : tensor<2x40x32xf32>) outs(%e : tensor<2x3x40x32xf32>) dimensions = [1]
  %heads = tensor.collapse_shape %repeated [[0, 1], [2], [3]] : tensor<2x3x40x32xf32> into tensor<6x40x32xf32>
  %f = tensor.empty() : tensor<6x32x40xf32>
  %turned = linalg.transpose ins(%heads : tensor<6x40x32xf32>) outs(%f : tensor<6x32x40xf32>) permutation = [0, 2, 1]
  %zeros = abut.zeros : () -> tensor<6x1x40xf32>
  %r = linalg.batch_matmul ins(%q, %turned : tensor<6x1x32xf32>, tensor<6x32x40xf32>) outs(%zeros : tensor<6x1x40xf32>) -> tensor<6x1x40xf32>
  return %r : tensor<6x1x40xf32>
}
