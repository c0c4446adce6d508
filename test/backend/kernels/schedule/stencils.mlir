// RUN: abut-opt %s --abut-kernels=schedule --cpu x86-64-v3 --threads 2 | filecheck %s
// REQUIRES: x86

// The nine vectors of a depthwise filter are the same for all of a row, so the row runs innermost.
// CHECK-LABEL: func @depthwise
// CHECK: vector i{{[0-9]}} by 8, turned
!x = tensor<1x18x18x32xf32>
!r = tensor<1x16x16x32xf32>
func.func @depthwise(%x: !x, %w: tensor<3x3x32xf32>) -> !r {
  %zeros = abut.zeros : () -> !r
  %r = linalg.depthwise_conv_2d_nhwc_hwc ins(%x, %w : !x, tensor<3x3x32xf32>) outs(%zeros : !r) -> !r
  return %r : !r
}

// One vector of biases is too few to change the order for.
// CHECK-LABEL: func @bias
// CHECK: vector i1
// CHECK-NOT: turned
!t = tensor<64x32xf32>
func.func @bias(%x: !t, %b: tensor<32xf32>) -> !t {
  %e = tensor.empty() : !t
  %rows = linalg.broadcast ins(%b : tensor<32xf32>) outs(%e : !t) dimensions = [0]
  %r = linalg.add ins(%x, %rows : !t, !t) outs(%e : !t) -> !t
  return %r : !t
}
