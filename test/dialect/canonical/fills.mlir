// RUN: abut-opt %s --canonicalize | filecheck %s

// CHECK-LABEL: @full_name_except_for_negative_zero(
// CHECK: abut.zeros
// CHECK-NEXT: abut.ones
// CHECK-NEXT: abut.full
func.func @full_name_except_for_negative_zero() -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %negative = arith.constant -0.0 : f32
  %a = abut.full value = %zero : (f32) -> tensor<2xf32>
  %b = abut.full value = %one : (f32) -> tensor<2xf32>
  %c = abut.full value = %negative : (f32) -> tensor<2xf32>
  return %a, %b, %c : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @fill_view(
// CHECK-NEXT: abut.ones : () -> tensor<6xf32>
// CHECK-NEXT: abut.ones : () -> tensor<1x2x3xf32>
// CHECK-NEXT: abut.ones : () -> tensor<3x2xf32>
// CHECK-NEXT: abut.ones : () -> tensor<3x2xf32>
// CHECK-NEXT: return
func.func @fill_view(%shape: tensor<2xindex>) -> (tensor<6xf32>, tensor<1x2x3xf32>, tensor<3x2xf32>, tensor<3x2xf32>) {
  %o = abut.ones : () -> tensor<2x3xf32>
  %a = tensor.collapse_shape %o [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
  %b = tensor.expand_shape %o [[0, 1], [2]] output_shape [1, 2, 3] : tensor<2x3xf32> into tensor<1x2x3xf32>
  %c = tensor.reshape %o(%shape) : (tensor<2x3xf32>, tensor<2xindex>) -> tensor<3x2xf32>
  %e = tensor.empty() : tensor<3x2xf32>
  %t = linalg.transpose ins(%o : tensor<2x3xf32>) outs(%e : tensor<3x2xf32>) permutation = [1, 0]
  return %a, %b, %c, %t : tensor<6xf32>, tensor<1x2x3xf32>, tensor<3x2xf32>, tensor<3x2xf32>
}

// CHECK-LABEL: @fill_view_only_if_the_padding_is_equal(
// CHECK: %[[Z:[a-z0-9_]+]] = abut.zeros : () -> tensor<2x4xf32>
// CHECK: %[[P:[a-z0-9_]+]] = linalg.pack
// CHECK: return %[[Z]], %[[P]]
func.func @fill_view_only_if_the_padding_is_equal() -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %z = abut.zeros : () -> tensor<6xf32>
  %e = tensor.empty() : tensor<2x4xf32>
  %a = linalg.pack %z padding_value(%zero : f32) inner_dims_pos = [0] inner_tiles = [4] into %e : tensor<6xf32> -> tensor<2x4xf32>
  %b = linalg.pack %z padding_value(%one : f32) inner_dims_pos = [0] inner_tiles = [4] into %e : tensor<6xf32> -> tensor<2x4xf32>
  return %a, %b : tensor<2x4xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: @fill_extract(
// CHECK-SAME: %[[V:[a-z0-9_]+]]: f32,
// CHECK-NEXT: return %[[V]] :
func.func @fill_extract(%v: f32, %i: index) -> f32 {
  %f = abut.full value = %v : (f32) -> tensor<4xf32>
  %e = tensor.extract %f[%i] : tensor<4xf32>
  return %e : f32
}

#each = affine_map<(i) -> (i)>

// CHECK-LABEL: @fill_scalar(
// CHECK-SAME: %[[X:[a-z0-9_]+]]: tensor<4xf32>, %[[V:[a-z0-9_]+]]: f32
// CHECK-NEXT: ins(%[[X]] : tensor<4xf32>)
// CHECK: arith.subf %[[V]],
func.func @fill_scalar(%x: tensor<4xf32>, %v: f32) -> tensor<4xf32> {
  %f = abut.full value = %v : (f32) -> tensor<4xf32>
  %r = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
      ins(%f, %x : tensor<4xf32>, tensor<4xf32>) outs(%x : tensor<4xf32>) {
  ^body(%a: f32, %b: f32, %o: f32):
    %d = arith.subf %a, %b : f32
    linalg.yield %d : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @fill_scalar_not_if_it_gives_a_loop_its_extent(
// CHECK-NEXT: %[[F:[a-z0-9_]+]] = abut.ones
// CHECK-NEXT: ins(%[[F]] : tensor<4xf32>)
func.func @fill_scalar_not_if_it_gives_a_loop_its_extent(%x: tensor<f32>) -> tensor<f32> {
  %f = abut.ones : () -> tensor<4xf32>
  %r = linalg.reduce { arith.addf } ins(%f : tensor<4xf32>) outs(%x : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}

// CHECK-LABEL: @identity(
// CHECK-SAME: %[[X:[a-z0-9_]+]]: tensor<2xf32>, %[[I:[a-z0-9_]+]]:
// CHECK-NEXT: return %[[I]], %[[X]], %[[X]] :
func.func @identity(%x: tensor<2xf32>, %i: tensor<2xi8>) -> (tensor<2xi8>, tensor<2xf32>, tensor<2xf32>) {
  %zi = abut.zeros_like %i : (tensor<2xi8>) -> tensor<2xi8>
  %z = abut.zeros_like %x : (tensor<2xf32>) -> tensor<2xf32>
  %o = abut.ones_like %x : (tensor<2xf32>) -> tensor<2xf32>
  %a = arith.addi %zi, %i : tensor<2xi8>
  %b = arith.addf %x, %z fastmath<nsz> : tensor<2xf32>
  %c = arith.mulf %x, %o : tensor<2xf32>
  return %a, %b, %c : tensor<2xi8>, tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @identity_not_if_the_sign_of_zero_matters(
// CHECK: arith.addf
func.func @identity_not_if_the_sign_of_zero_matters(%x: tensor<2xf32>) -> tensor<2xf32> {
  %z = abut.zeros_like %x : (tensor<2xf32>) -> tensor<2xf32>
  %r = arith.addf %x, %z : tensor<2xf32>
  return %r : tensor<2xf32>
}
