// RUN: abut-opt %s -p abut-specialize | filecheck %s

#rows = affine_map<(b, m, n, k) -> (b, m, k)>
#columns = affine_map<(b, m, n, k) -> (k, n)>
#sums = affine_map<(b, m, n, k) -> (b, m, n)>
!x = tensor<2x3x4xf32>
!w = tensor<4x4xf32>

// CHECK-LABEL: @only_what_is_marked(
// CHECK: %[[ROWS:.*]] = tensor.collapse_shape %arg0 {{.*}} into tensor<6x4xf32>
// CHECK: %[[SUMS:.*]] = linalg.matmul ins(%[[ROWS]], %arg1
// CHECK: %[[WHOLE:.*]] = tensor.expand_shape %[[SUMS]]
// CHECK: linalg.generic {{.*}} ins(%[[WHOLE]], %arg1
func.func @only_what_is_marked(%x: !x, %w: !w, %start: !x) -> !x {
  %a = linalg.generic {
    indexing_maps = [#rows, #columns, #sums],
    iterator_types = ["parallel", "parallel", "parallel", "reduction"]
  } ins(%x, %w : !x, !w) outs(%start : !x) attrs = {abut.specialize} {
  ^bb0(%i: f32, %j: f32, %sum: f32):
    %term = arith.mulf %i, %j : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> !x
  %b = linalg.generic {
    indexing_maps = [#rows, #columns, #sums],
    iterator_types = ["parallel", "parallel", "parallel", "reduction"]
  } ins(%a, %w : !x, !w) outs(%start : !x) {
  ^bb0(%i: f32, %j: f32, %sum: f32):
    %term = arith.mulf %i, %j : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> !x
  return %b : !x
}
