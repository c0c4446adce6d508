// RUN: abut-opt %s --abut-bufferize | filecheck %s

// Upstream refuses a view that starts at the end of its source, even an empty one.

// CHECK-LABEL: @empty_home
// CHECK-NOT: memref.subview
func.func @empty_home(%x: tensor<3x0xf32>, %y: tensor<?x?xf32>) -> tensor<?x0xf32> {
  %r = abut.concat %x, %y : (tensor<3x0xf32>, tensor<?x?xf32>) -> tensor<?x0xf32>
  return %r : tensor<?x0xf32>
}

// CHECK-LABEL: @empty_fill_comes_last
// CHECK-NOT: linalg.fill
func.func @empty_fill_comes_last(%x: tensor<4xf32>) -> tensor<4xf32> {
  %none = arith.constant dense<1.0> : tensor<0xf32>
  %r = abut.concat %x, %none : (tensor<4xf32>, tensor<0xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @no_room_is_left
// CHECK: cf.assert
// CHECK: memref.copy
// CHECK-NOT: memref.copy
func.func @no_room_is_left(%x: tensor<4xf32>, %y: tensor<?xf32>) -> tensor<4xf32> {
  %r = abut.concat %x, %y : (tensor<4xf32>, tensor<?xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
