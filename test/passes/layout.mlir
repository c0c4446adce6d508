// RUN: abut-opt %s --abut-propagate-layout | filecheck %s

// CHECK-LABEL: @nhwc(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<1x4x5x2xf32>, %[[B:[a-z0-9_]+]]:
// CHECK-NEXT: %[[R:[a-z0-9_]+]] = abut.concat %[[A]], %[[B]] axis = 3
// CHECK-NEXT: return %[[R]]
func.func @nhwc(%a: tensor<1x4x5x2xf32>, %b: tensor<1x4x5x2xf32>) -> tensor<1x4x5x4xf32> {
  %e = tensor.empty() : tensor<1x2x4x5xf32>
  %ta = linalg.transpose ins(%a : tensor<1x4x5x2xf32>) outs(%e : tensor<1x2x4x5xf32>) permutation = [0, 3, 1, 2]
  %tb = linalg.transpose ins(%b : tensor<1x4x5x2xf32>) outs(%e : tensor<1x2x4x5xf32>) permutation = [0, 3, 1, 2]
  %c = abut.concat %ta, %tb axis = 1 : (tensor<1x2x4x5xf32>, tensor<1x2x4x5xf32>) -> tensor<1x4x4x5xf32>
  %f = tensor.empty() : tensor<1x4x5x4xf32>
  %r = linalg.transpose ins(%c : tensor<1x4x4x5xf32>) outs(%f : tensor<1x4x5x4xf32>) permutation = [0, 2, 3, 1]
  return %r : tensor<1x4x5x4xf32>
}

// CHECK-LABEL: @nchw8c(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<1x1x2x2x8xf32>, %[[B:[a-z0-9_]+]]:
// CHECK-NEXT: %[[R:[a-z0-9_]+]] = abut.concat %[[A]], %[[B]] axis = 1
// CHECK-NEXT: return %[[R]]
func.func @nchw8c(%a: tensor<1x1x2x2x8xf32>, %b: tensor<1x1x2x2x8xf32>) -> tensor<1x2x2x2x8xf32> {
  %e = tensor.empty() : tensor<1x8x2x2xf32>
  %ua = linalg.unpack %a inner_dims_pos = [1] inner_tiles = [8] into %e : tensor<1x1x2x2x8xf32> -> tensor<1x8x2x2xf32>
  %ub = linalg.unpack %b inner_dims_pos = [1] inner_tiles = [8] into %e : tensor<1x1x2x2x8xf32> -> tensor<1x8x2x2xf32>
  %c = abut.concat %ua, %ub axis = 1 : (tensor<1x8x2x2xf32>, tensor<1x8x2x2xf32>) -> tensor<1x16x2x2xf32>
  %f = tensor.empty() : tensor<1x2x2x2x8xf32>
  %r = linalg.pack %c inner_dims_pos = [1] inner_tiles = [8] into %f : tensor<1x16x2x2xf32> -> tensor<1x2x2x2x8xf32>
  return %r : tensor<1x2x2x2x8xf32>
}

// CHECK-LABEL: @not_if_a_part_ends_inside_a_block(
// CHECK: linalg.unpack
// CHECK-NEXT: abut.split {{.*}} sizes = [12, 4]
func.func @not_if_a_part_ends_inside_a_block(%x: tensor<1x2x8xf32>) -> (tensor<1x12xf32>, tensor<1x4xf32>) {
  %e = tensor.empty() : tensor<1x16xf32>
  %u = linalg.unpack %x inner_dims_pos = [1] inner_tiles = [8] into %e : tensor<1x2x8xf32> -> tensor<1x16xf32>
  %p:2 = abut.split %u axis = 1 sizes = [12, 4] : (tensor<1x16xf32>) -> (tensor<1x12xf32>, tensor<1x4xf32>)
  return %p#0, %p#1 : tensor<1x12xf32>, tensor<1x4xf32>
}

// CHECK-LABEL: @not_if_nothing_is_saved(
// CHECK-NEXT: abut.concat {{.*}} axis = 0
// CHECK: linalg.transpose
func.func @not_if_nothing_is_saved(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) -> tensor<3x4xf32> {
  %c = abut.concat %a, %b : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>
  %e = tensor.empty() : tensor<3x4xf32>
  %r = linalg.transpose ins(%c : tensor<4x3xf32>) outs(%e : tensor<3x4xf32>) permutation = [1, 0]
  return %r : tensor<3x4xf32>
}
