// RUN: abut-opt %s --abut-vjp | filecheck %s

// CHECK-LABEL: @concat(
// CHECK-SAME: %[[G:[a-z0-9_]+]]: tensor<2x8xf32>) -> (tensor<2x3xf32>, tensor<2x5xf32>)
// CHECK-NEXT: %[[P:[a-z0-9_]+]]:2 = abut.split %[[G]] axis = 1 sizes = [3, 5]
// CHECK-NEXT: return %[[P]]#0, %[[P]]#1
func.func @concat(%a: tensor<2x3xf32>, %b: tensor<2x5xf32>) -> tensor<2x8xf32> {
  %r = abut.concat %a, %b axis = -1 : (tensor<2x3xf32>, tensor<2x5xf32>) -> tensor<2x8xf32>
  return %r : tensor<2x8xf32>
}

// CHECK-LABEL: @split_with_an_unused_part(
// CHECK-SAME: %[[G:[a-z0-9_]+]]: tensor<1xf32>) -> tensor<3xf32>
// CHECK: %[[Z:[a-z0-9_]+]] = abut.zeros_like
// CHECK-NEXT: abut.concat %[[G]], %[[Z]] axis = 0
func.func @split_with_an_unused_part(%x: tensor<3xf32>) -> tensor<1xf32> {
  %p:2 = abut.split %x sizes = [1, 2] : (tensor<3xf32>) -> (tensor<1xf32>, tensor<2xf32>)
  return %p#0 : tensor<1xf32>
}

// CHECK-LABEL: @nothing_flows_to_a_model(
// CHECK-SAME: %[[X:[a-z0-9_]+]]: tensor<3xf32>,
// CHECK-NEXT: %[[Z:[a-z0-9_]+]] = abut.zeros_like %[[X]]
// CHECK-NEXT: return %[[Z]]
func.func @nothing_flows_to_a_model(%x: tensor<3xf32>) -> tensor<3xf32> {
  %r = abut.ones_like %x : (tensor<3xf32>) -> tensor<3xf32>
  return %r : tensor<3xf32>
}
