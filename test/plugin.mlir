// Stock xdsl-opt finds the dialect and the passes.
// RUN: xdsl-opt %s -p abut-raise,abut-bufferize | filecheck %s
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefix=FOLD

// CHECK-DAG: memref.global{{.*}}dense<[1.500000e+00, -2.000000e+00]>
// CHECK-DAG: memref.global{{.*}}dense_resource<[[KEY:[a-z_0-9]+]]>

// CHECK-LABEL: @weights_and_a_copy
// CHECK-SAME: (%[[X:.*]]: memref<2xf32>)
// CHECK: %[[HOME:.*]] = memref.alloc() {{.*}}: memref<4xf32>
// CHECK: %[[FIRST:.*]] = memref.subview %[[HOME]][0] [2] [1]
// CHECK: linalg.mul {{.*}} outs(%[[FIRST]] :
// CHECK: %[[SECOND:.*]] = memref.subview %[[HOME]][2] [2] [1]
// CHECK: memref.copy{{.*}}%[[X]], %[[SECOND]]
// CHECK-NEXT: return %[[HOME]]
func.func @weights_and_a_copy(%x: tensor<2xf32>) -> tensor<4xf32> {
  %w = arith.constant dense<[1.5, -2.0]> : tensor<2xf32>
  %empty = tensor.empty() : tensor<2xf32>
  %y = linalg.mul ins(%x, %w : tensor<2xf32>, tensor<2xf32>) outs(%empty : tensor<2xf32>) -> tensor<2xf32>
  %r = tensor.concat dim(0) %y, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// FOLD-LABEL: @concat_of_a_split
// FOLD-SAME: (%[[X:.*]]: tensor<4xf32>)
// FOLD-NEXT: return %[[X]] :
func.func @concat_of_a_split(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a, %b = abut.split %x axis = 0 : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  %r = abut.concat %a, %b axis = 0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @dynamic_extents_are_checked
// CHECK: cf.assert
// CHECK: memref.subview
func.func @dynamic_extents_are_checked(%x: tensor<?x2xf32>, %y: tensor<?x2xf32>) -> tensor<?x4xf32> {
  %r = abut.concat %x, %y axis = 1 : (tensor<?x2xf32>, tensor<?x2xf32>) -> tensor<?x4xf32>
  return %r : tensor<?x4xf32>
}

// CHECK-LABEL: @weights_in_a_resource
// CHECK: [[KEY]]: "0x040000000000803F00000040"
func.func @weights_in_a_resource(%x: tensor<2xf32>) -> tensor<4xf32> {
  %w = arith.constant dense_resource<weights> : tensor<2xf32>
  %r = tensor.concat dim(0) %w, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

{-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } } #-}
