// RUN: abut-opt %s --abut-kernels=align-constants | filecheck %s

// The constant is stored turned, so that vectors along i1 are contiguous.
// CHECK: out0[4*i0 + i1] = arg0[4*i0 + i1] + const0[4*i0 + i1]
#each = affine_map<(i, j) -> (i, j)>
!t = tensor<2x4xf32>
func.func @main(%x: !t) -> !t {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]> : tensor<4x2xf32>
  %e = tensor.empty() : !t
  %r = linalg.generic {indexing_maps = [#each, affine_map<(i, j) -> (j, i)>, #each], iterator_types = ["parallel", "parallel"]}
      ins(%x, %w : !t, tensor<4x2xf32>) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> !t
  return %r : !t
}
