// RUN: abut-opt %s --abut-to-linalg | tee %t | filecheck %s
// RUN: not grep -E '(= |^ *)abut\.' %t

// CHECK-LABEL: @concat(
// CHECK: cf.assert {{.*}} (concat C5)
// CHECK: tensor.concat dim(1)
func.func @concat(%a: tensor<?x3xf32>, %b: tensor<2x?xf32>) -> tensor<2x?xf32> {
  %r = abut.concat %a, %b axis = -1 : (tensor<?x3xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>
  return %r : tensor<2x?xf32>
}

// CHECK-LABEL: @split(
// CHECK-SAME: %[[X:[a-z0-9_]+]]: tensor<5xf32>, %[[N:[a-z0-9_]+]]: index
// CHECK: cf.assert {{.*}} (split S4)
// CHECK: tensor.extract_slice %[[X]][0] [%[[N]]] [1]
// CHECK: tensor.extract_slice %[[X]][%[[N]]] [2] [1]
func.func @split(%x: tensor<5xf32>, %n: index) -> (tensor<?xf32>, tensor<2xf32>) {
  %p:2 = abut.split %x sizes = [%n, 2] : (tensor<5xf32>, index) -> (tensor<?xf32>, tensor<2xf32>)
  return %p#0, %p#1 : tensor<?xf32>, tensor<2xf32>
}

// CHECK-LABEL: @unsigned_fill(
// CHECK-SAME: tensor<2xi8> {abut.dtype = ui8}
// CHECK: %[[V:[a-z0-9_]+]] = arith.constant 1 : i8
// CHECK: linalg.fill ins(%[[V]] : i8)
func.func @unsigned_fill(%x: tensor<2xui8>) -> tensor<2xui8> {
  %r = abut.ones_like %x : (tensor<2xui8>) -> tensor<2xui8>
  return %r : tensor<2xui8>
}

// CHECK-LABEL: @draws(
// CHECK: linalg.generic
// CHECK: linalg.index 0
func.func @draws(%key: i64) -> tensor<4xf32> {
  %r = abut.random_uniform key = %key : (i64) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
