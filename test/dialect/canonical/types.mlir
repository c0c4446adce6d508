// RUN: abut-opt %s --canonicalize | filecheck %s

// CHECK-LABEL: @axis(
// CHECK-NEXT: abut.concat {{.*}} axis = 1
// CHECK-NEXT: abut.split {{.*}} axis = 0
func.func @axis(%a: tensor<2x2xf32>) -> (tensor<2x4xf32>, tensor<1x2xf32>) {
  %r = abut.concat %a, %a axis = -1 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x4xf32>
  %p:2 = abut.split %a axis = -2 : (tensor<2x2xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>)
  return %r, %p#0 : tensor<2x4xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @refine(
// CHECK: %[[R:[a-z0-9_]+]] = abut.concat {{.*}} -> tensor<2x3xf32>
// CHECK-NEXT: tensor.cast %[[R]] : tensor<2x3xf32> to tensor<?x?xf32>
func.func @refine(%a: tensor<1x3xf32>, %b: tensor<1x?xf32>) -> tensor<?x?xf32> {
  %r = abut.concat %a, %b : (tensor<1x3xf32>, tensor<1x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

// CHECK-LABEL: @refine_never_loosens(
// CHECK-NEXT: abut.concat {{.*}} -> tensor<4xf32>
// CHECK-NEXT: return
func.func @refine_never_loosens(%a: tensor<?xf32>) -> tensor<4xf32> {
  %r = abut.concat %a, %a : (tensor<?xf32>, tensor<?xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @absorb_cast_only_from_the_more_static(
// CHECK: abut.concat {{.*}} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
func.func @absorb_cast_only_from_the_more_static(%a: tensor<2xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %loose = tensor.cast %a : tensor<2xf32> to tensor<?xf32>
  %tight = tensor.cast %b : tensor<?xf32> to tensor<3xf32>
  %r = abut.concat %loose, %tight : (tensor<?xf32>, tensor<3xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @absorb_cast_not_into_an_invalid_op(
// CHECK: abut.concat {{.*}} : (tensor<1x?xf32>, tensor<1x3xf32>)
func.func @absorb_cast_not_into_an_invalid_op(%a: tensor<1x2xf32>, %b: tensor<1x3xf32>) -> tensor<2x3xf32> {
  %loose = tensor.cast %a : tensor<1x2xf32> to tensor<1x?xf32>
  %r = abut.concat %loose, %b : (tensor<1x?xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}

// CHECK-LABEL: @dim(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<?xf32>, %{{.*}}: tensor<3xf32>, %[[N:[a-z0-9_]+]]: index
// CHECK: %[[D:[a-z0-9_]+]] = tensor.dim %[[A]]
// CHECK: arith.addi %[[D]],
// CHECK: abut.check {{.*}} (split S4)
// CHECK-NOT: abut.split %
// CHECK: return %{{.*}}, %[[N]] :
func.func @dim(%a: tensor<?xf32>, %b: tensor<3xf32>, %n: index) -> (index, index) {
  %c0 = arith.constant 0 : index
  %r = abut.concat %a, %b : (tensor<?xf32>, tensor<3xf32>) -> tensor<?xf32>
  %d = tensor.dim %r, %c0 : tensor<?xf32>
  %p:2 = abut.split %a sizes = [%n, 1] : (tensor<?xf32>, index) -> (tensor<?xf32>, tensor<1xf32>)
  %e = tensor.dim %p#0, %c0 : tensor<?xf32>
  return %d, %e : index, index
}

// CHECK-LABEL: @like_shape(
// CHECK: %[[D:[a-z0-9_]+]] = tensor.dim
// CHECK-NEXT: abut.ones %[[D]] : (index) -> tensor<2x?xf32>
// CHECK: abut.random_uniform %{{.*}} key = %{{.*}} low = 2.0 high = 3.0
func.func @like_shape(%x: tensor<2x?xi8>, %key: i64) -> (tensor<2x?xf32>, tensor<2x?xf32>) {
  %o = abut.ones_like %x dtype = f32 : (tensor<2x?xi8>) -> tensor<2x?xf32>
  %r = abut.random_uniform_like %x key = %key low = 2.0 high = 3.0 dtype = f32 : (tensor<2x?xi8>, i64) -> tensor<2x?xf32>
  return %o, %r : tensor<2x?xf32>, tensor<2x?xf32>
}

// CHECK-LABEL: @shape_const_only_if_not_negative(
// CHECK: abut.zeros : () -> tensor<3xf32>
// CHECK: abut.ones %{{.*}} : (index) -> tensor<?xf32>
func.func @shape_const_only_if_not_negative() -> (tensor<?xf32>, tensor<?xf32>) {
  %three = arith.constant 3 : index
  %negative = arith.constant -1 : index
  %a = abut.zeros %three : (index) -> tensor<?xf32>
  %b = abut.ones %negative : (index) -> tensor<?xf32>
  return %a, %b : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @shape_const_beside_a_negative_extent(
// CHECK: abut.ones %{{.*}} : (index) -> tensor<3x?xf32>
func.func @shape_const_beside_a_negative_extent() -> tensor<?x?xf32> {
  %three = arith.constant 3 : index
  %negative = arith.constant -1 : index
  %r = abut.ones %three, %negative : (index, index) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

// CHECK-LABEL: @no_elements_only_if_static(
// CHECK-NEXT: abut.empty : () -> tensor<5x0xf32>
// CHECK-NEXT: abut.empty : () -> tensor<0xf32>
// CHECK: abut.zeros %{{.*}} : (index) -> tensor<0x?xf32>
func.func @no_elements_only_if_static(%a: tensor<2x0xf32>, %b: tensor<3x0xf32>, %n: index) -> (tensor<5x0xf32>, tensor<0xf32>, tensor<0x?xf32>) {
  %r = abut.concat %a, %b : (tensor<2x0xf32>, tensor<3x0xf32>) -> tensor<5x0xf32>
  %e = abut.empty : () -> tensor<0xf32>
  %z = abut.zeros %n : (index) -> tensor<0x?xf32>
  return %r, %e, %z : tensor<5x0xf32>, tensor<0xf32>, tensor<0x?xf32>
}
