// RUN: abut-opt %s -p abut-cut-results --split-input-file | filecheck %s

// CHECK-LABEL: @last_row_of_a_product
// CHECK-SAME: (%[[X:.*]]: tensor<6x4xf32>, %[[W:.*]]: tensor<4x8xf32>) -> tensor<1x8xf32>
// CHECK: %[[ROW:.*]] = tensor.extract_slice %[[X]][5, 0] [1, 4]
// CHECK: %[[PRODUCT:.*]] = linalg.generic {{.*}} ins(%[[ROW]], %[[W]] :
// CHECK: return %[[PRODUCT]] :
func.func @last_row_of_a_product(%x: tensor<6x4xf32>, %w: tensor<4x8xf32>)
    -> (tensor<6x8xf32> {abut.cut = "-1:"}) {
  %zeros = abut.zeros : () -> tensor<6x8xf32>
  %r = linalg.matmul ins(%x, %w : tensor<6x4xf32>, tensor<4x8xf32>)
      outs(%zeros : tensor<6x8xf32>) -> tensor<6x8xf32>
  return %r : tensor<6x8xf32>
}

// -----

// CHECK-LABEL: @cut_stays_below_a_value_that_is_needed_whole
// CHECK: %[[ALL:.*]] = linalg.generic
// CHECK: %[[PART:.*]] = tensor.extract_slice %[[ALL]][0] [2]
// CHECK: return %[[PART]], %[[ALL]] :
!t = tensor<6xf32>
func.func @cut_stays_below_a_value_that_is_needed_whole(%x: !t) -> (!t {abut.cut = ":2"}, !t) {
  %r = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  return %r, %r : !t, !t
}

// -----

// CHECK-LABEL: @cut_stays_below_a_sliding_window
// CHECK: %[[ALL:.*]] = linalg.generic
// CHECK: tensor.extract_slice %[[ALL]][3] [1]
func.func @cut_stays_below_a_sliding_window(%x: tensor<6xf32>, %w: tensor<3xf32>)
    -> (tensor<4xf32> {abut.cut = "3:"}) {
  %zeros = abut.zeros : () -> tensor<4xf32>
  %r = linalg.conv_1d ins(%x, %w : tensor<6xf32>, tensor<3xf32>)
      outs(%zeros : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
