// Upstream ops only. The product can be computed in its slot; the argument has to be copied.
#same = affine_map<(i, j) -> (i, j)>

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x4xf32> {
  %weights = arith.constant dense<[[0.5, -1.0], [2.0, 4.0]]> : tensor<2x2xf32>
  %empty = tensor.empty() : tensor<2x2xf32>
  %product = linalg.generic
      {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x, %weights : tensor<2x2xf32>, tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) {
  ^bb0(%value: f32, %weight: f32, %unused: f32):
    %scaled = arith.mulf %value, %weight : f32
    linalg.yield %scaled : f32
  } -> tensor<2x2xf32>
  %joined = tensor.concat dim(1) %product, %x
      : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x4xf32>
  return %joined : tensor<2x4xf32>
}
