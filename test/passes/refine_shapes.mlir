// RUN: abut-opt %s -p 'abut-refine-shapes{shapes="2x3,?x5"}' | filecheck %s
// RUN: not abut-opt %s -p 'abut-refine-shapes{shapes="2x3,4x5"}' 2>&1 | filecheck %s --check-prefix=CLASH

// CHECK-LABEL: @main(
// CHECK-SAME: %{{.*}}: tensor<2x3xf32>, %{{.*}}: tensor<?x5xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>)
// CHECK: abut.check {{.*}} (concat C5)
// CHECK: abut.split %{{.*}} axis = 1 sizes = [4, 4]
// CHECK: abut.zeros : () -> tensor<2x4xf32>
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xf32>) {
  // CLASH: refine_shapes.mlir:11:8: error: abut.concat operand 1 has size 4 in dimension 0, but operand 0 has 2
  %c = abut.concat %a, %b axis = 1 : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %p:2 = abut.split %c axis = 1 : (tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xf32>)
  %z = abut.zeros_like %p#1 : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return %p#0, %z : tensor<?x?xf32>, tensor<?x?xf32>
}

// CHECK-LABEL: @through_upstream_ops(
// CHECK-SAME: -> tensor<6xf32>
// CHECK-NEXT: abut.concat {{.*}} -> tensor<4xf32>
// CHECK-NOT: ?
func.func @through_upstream_ops(%a: tensor<2xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c = abut.concat %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<?xf32>
  %n = tensor.dim %c, %c0 : tensor<?xf32>
  %e = tensor.empty(%n) : tensor<?xf32>
  %s = linalg.add ins(%c, %c : tensor<?xf32>, tensor<?xf32>) outs(%e : tensor<?xf32>) -> tensor<?xf32>
  %r = abut.concat %s, %a : (tensor<?xf32>, tensor<2xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}
