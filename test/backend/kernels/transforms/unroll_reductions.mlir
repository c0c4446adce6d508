// RUN: abut-opt %s --abut-kernels=unroll-reductions | filecheck %s

// CHECK-NOT: reduce
// CHECK: arg0[3*i0]) + arg0[3*i0 + 1]) + arg0[3*i0 + 2]
func.func @main(%x: tensor<64x3xf32>) -> tensor<64xf32> {
  %zeros = abut.zeros : () -> tensor<64xf32>
  %r = linalg.reduce { arith.addf } ins(%x : tensor<64x3xf32>) outs(%zeros : tensor<64xf32>) dimensions = [1]
  return %r : tensor<64xf32>
}
