// RUN: abut-opt %s --abut-raise | filecheck %s

// CHECK-LABEL: @concat(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<2x3xf32>, %[[B:[a-z0-9_]+]]:
// CHECK-NEXT: abut.concat %[[A]], %[[B]] axis = 1 : (tensor<2x3xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>
func.func @concat(%a: tensor<2x3xf32>, %b: tensor<2x?xf32>) -> tensor<2x?xf32> {
  %r = tensor.concat dim(1) %a, %b : (tensor<2x3xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>
  return %r : tensor<2x?xf32>
}

// CHECK-LABEL: @partition_in_any_order(
// CHECK-NEXT: %[[P:[a-z0-9_]+]]:2 = abut.split %{{.*}} axis = 1 sizes = [3, 5]
// CHECK-NEXT: return %[[P]]#1, %[[P]]#0, %[[P]]#1 :
func.func @partition_in_any_order(%x: tensor<2x8xf32>) -> (tensor<2x5xf32>, tensor<2x3xf32>, tensor<2x5xf32>) {
  %b = tensor.extract_slice %x[0, 3] [2, 5] [1, 1] : tensor<2x8xf32> to tensor<2x5xf32>
  %a = tensor.extract_slice %x[0, 0] [2, 3] [1, 1] : tensor<2x8xf32> to tensor<2x3xf32>
  %again = tensor.extract_slice %x[0, 3] [2, 5] [1, 1] : tensor<2x8xf32> to tensor<2x5xf32>
  return %b, %a, %again : tensor<2x5xf32>, tensor<2x3xf32>, tensor<2x5xf32>
}

// CHECK-LABEL: @dynamic_partition(
// CHECK-SAME: %[[N:[a-z0-9_]+]]: index
// CHECK: abut.split %{{.*}} axis = 0 sizes = [%[[N]], %{{.*}}]
func.func @dynamic_partition(%x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %a = tensor.extract_slice %x[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  %all = tensor.dim %x, %c0 : tensor<?xf32>
  %rest = arith.subi %all, %n : index
  %b = tensor.extract_slice %x[%n] [%rest] [1] : tensor<?xf32> to tensor<?xf32>
  return %a, %b : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @unbind(
// CHECK-NEXT: %[[P:[a-z0-9_]+]]:2 = abut.split %{{.*}} axis = 0 sizes = [1, 1]
// CHECK-NEXT: tensor.collapse_shape %[[P]]#0
// CHECK-NEXT: tensor.collapse_shape %[[P]]#1
func.func @unbind(%x: tensor<2x3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %a = tensor.extract_slice %x[0, 0] [1, 3] [1, 1] : tensor<2x3xf32> to tensor<3xf32>
  %b = tensor.extract_slice %x[1, 0] [1, 3] [1, 1] : tensor<2x3xf32> to tensor<3xf32>
  return %a, %b : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @no_partition_with_a_gap_an_overlap_a_stride_or_a_margin(
// CHECK-NOT: abut.
func.func @no_partition_with_a_gap_an_overlap_a_stride_or_a_margin(%x: tensor<4x2xf32>) -> (tensor<2x2xf32>, tensor<1x2xf32>, tensor<3x2xf32>, tensor<2x2xf32>, tensor<2x1xf32>) {
  %a = tensor.extract_slice %x[0, 0] [2, 2] [1, 1] : tensor<4x2xf32> to tensor<2x2xf32>
  %gap = tensor.extract_slice %x[3, 0] [1, 2] [1, 1] : tensor<4x2xf32> to tensor<1x2xf32>
  %overlap = tensor.extract_slice %x[1, 0] [3, 2] [1, 1] : tensor<4x2xf32> to tensor<3x2xf32>
  %stride = tensor.extract_slice %x[2, 0] [2, 2] [-1, 1] : tensor<4x2xf32> to tensor<2x2xf32>
  %margin = tensor.extract_slice %x[2, 0] [2, 1] [1, 1] : tensor<4x2xf32> to tensor<2x1xf32>
  return %a, %gap, %overlap, %stride, %margin : tensor<2x2xf32>, tensor<1x2xf32>, tensor<3x2xf32>, tensor<2x2xf32>, tensor<2x1xf32>
}

// CHECK-LABEL: @stack(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<3xf32>, %[[B:[a-z0-9_]+]]:
// CHECK-NEXT: %[[EA:[a-z0-9_]+]] = tensor.expand_shape %[[A]]
// CHECK-NEXT: %[[EB:[a-z0-9_]+]] = tensor.expand_shape %[[B]]
// CHECK-NEXT: abut.concat %[[EA]], %[[EB]] axis = 1
// CHECK-NEXT: return
func.func @stack(%a: tensor<3xf32>, %b: tensor<3xf32>) -> tensor<3x2xf32> {
  %e = tensor.empty() : tensor<3x2xf32>
  %0 = tensor.insert_slice %b into %e[0, 1] [3, 1] [1, 1] : tensor<3xf32> into tensor<3x2xf32>
  %1 = tensor.insert_slice %a into %0[0, 0] [3, 1] [1, 1] : tensor<3xf32> into tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @no_stack_if_partial_overwritten_or_observed(
// CHECK-NOT: abut.
func.func @no_stack_if_partial_overwritten_or_observed(%a: tensor<2xf32>, %x: tensor<4xf32>, %y: tensor<5xf32>) -> (tensor<5xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0 = tensor.insert_slice %a into %y[0] [2] [1] : tensor<2xf32> into tensor<5xf32>
  %partial = tensor.insert_slice %a into %0[2] [2] [1] : tensor<2xf32> into tensor<5xf32>
  %1 = tensor.insert_slice %a into %x[0] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %2 = tensor.insert_slice %a into %1[2] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %overwritten = tensor.insert_slice %a into %2[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %observed = tensor.insert_slice %a into %x[0] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %3 = tensor.insert_slice %a into %observed[2] [2] [1] : tensor<2xf32> into tensor<4xf32>
  return %partial, %overwritten, %observed, %3 : tensor<5xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @fills(
// CHECK-SAME: %[[V:[a-z0-9_]+]]: f32, %[[N:[a-z0-9_]+]]: index
// CHECK-NEXT: abut.zeros %[[N]] : (index) -> tensor<?xf32>
// CHECK-NEXT: abut.ones : () -> tensor<2xf32>
// CHECK-NEXT: abut.full value = %[[V]] : (f32) -> tensor<3xf32>
// CHECK-NEXT: arith.constant dense<[0.000000e+00, -0.000000e+00]>
func.func @fills(%v: f32, %n: index) -> (tensor<?xf32>, tensor<2xf32>, tensor<3xf32>, tensor<2xf32>) {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty(%n) : tensor<?xf32>
  %a = linalg.fill ins(%zero : f32) outs(%e : tensor<?xf32>) -> tensor<?xf32>
  %b = arith.constant dense<1.0> : tensor<2xf32>
  %c = tensor.splat %v : tensor<3xf32>
  %no_splat = arith.constant dense<[0.0, -0.0]> : tensor<2xf32>
  return %a, %b, %c, %no_splat : tensor<?xf32>, tensor<2xf32>, tensor<3xf32>, tensor<2xf32>
}
