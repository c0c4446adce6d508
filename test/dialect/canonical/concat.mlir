// RUN: abut-opt %s --canonicalize | filecheck %s

// CHECK-LABEL: @cat_one(
// CHECK-SAME: %[[A:[a-z0-9_]+]]:
// CHECK-NEXT: return %[[A]] :
func.func @cat_one(%a: tensor<2xf32>) -> tensor<2xf32> {
  %r = abut.concat %a : (tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}

// CHECK-LABEL: @cat_one_keeps_type_and_check(
// CHECK: abut.check {{.*}} (concat C7)
// CHECK: tensor.cast %{{.*}} : tensor<?xf32> to tensor<2xf32>
func.func @cat_one_keeps_type_and_check(%a: tensor<?xf32>) -> tensor<2xf32> {
  %r = abut.concat %a : (tensor<?xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}

// CHECK-LABEL: @cat_drop_keeps_inplace(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<2xf32>, %{{.*}}: tensor<0xf32>, %[[B:[a-z0-9_]+]]:
// CHECK-NEXT: abut.concat inplace %[[A]], %[[B]] axis = 0
func.func @cat_drop_keeps_inplace(%a: tensor<2xf32>, %e: tensor<0xf32>, %b: tensor<3xf32>) -> tensor<5xf32> {
  %r = abut.concat inplace %a, %e, %b : (tensor<2xf32>, tensor<0xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %r : tensor<5xf32>
}

// CHECK-LABEL: @cat_drop_keeps_one_operand_and_the_check(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<0x?xf32>,
// CHECK: abut.check {{.*}} (concat C5)
// CHECK-NOT: abut.concat %
// CHECK: return %[[A]] :
func.func @cat_drop_keeps_one_operand_and_the_check(%a: tensor<0x?xf32>, %b: tensor<0x?xf32>) -> tensor<0x?xf32> {
  %r = abut.concat %a, %b : (tensor<0x?xf32>, tensor<0x?xf32>) -> tensor<0x?xf32>
  return %r : tensor<0x?xf32>
}

// CHECK-LABEL: @cat_drop_not_off_the_axis(
// CHECK-NEXT: abut.concat {{.*}} : (tensor<?x0xf32>, tensor<2x0xf32>)
func.func @cat_drop_not_off_the_axis(%a: tensor<?x0xf32>, %b: tensor<2x0xf32>) -> tensor<?x0xf32> {
  %r = abut.concat %a, %b : (tensor<?x0xf32>, tensor<2x0xf32>) -> tensor<?x0xf32>
  return %r : tensor<?x0xf32>
}

// CHECK-LABEL: @cat_flat(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<1xf32>, %[[B:[a-z0-9_]+]]:
// CHECK-NEXT: abut.concat inplace %[[A]], %[[B]], %{{.*}} axis = 0
// CHECK-NEXT: return
func.func @cat_flat(%a: tensor<1xf32>, %b: tensor<2xf32>, %c: tensor<3xf32>) -> tensor<6xf32> {
  %i = abut.concat inplace %a, %b : (tensor<1xf32>, tensor<2xf32>) -> tensor<3xf32>
  %r = abut.concat inplace %i, %c : (tensor<3xf32>, tensor<3xf32>) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// CHECK-LABEL: @cat_flat_keeps_the_inner_check(
// CHECK: abut.check {{.*}} (concat C7)
// CHECK: abut.concat {{.*}} : (tensor<?xf32>, tensor<2xf32>, tensor<3xf32>)
func.func @cat_flat_keeps_the_inner_check(%a: tensor<?xf32>, %b: tensor<2xf32>, %c: tensor<3xf32>) -> tensor<6xf32> {
  %i = abut.concat %a, %b : (tensor<?xf32>, tensor<2xf32>) -> tensor<3xf32>
  %r = abut.concat %i, %c : (tensor<3xf32>, tensor<3xf32>) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// CHECK-LABEL: @cat_flat_not_across_axes(
// CHECK-NEXT: %[[I:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: abut.concat %[[I]],
func.func @cat_flat_not_across_axes(%a: tensor<1x2xf32>, %c: tensor<2x2xf32>) -> tensor<2x4xf32> {
  %i = abut.concat %a, %a : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %r = abut.concat %i, %c axis = 1 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x4xf32>
  return %r : tensor<2x4xf32>
}

// CHECK-LABEL: @cat_flat_not_if_shared(
// CHECK-NEXT: %[[I:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: abut.concat %[[I]],
func.func @cat_flat_not_if_shared(%a: tensor<1xf32>, %b: tensor<2xf32>) -> (tensor<4xf32>, tensor<3xf32>) {
  %i = abut.concat %a, %b : (tensor<1xf32>, tensor<2xf32>) -> tensor<3xf32>
  %r = abut.concat %i, %a : (tensor<3xf32>, tensor<1xf32>) -> tensor<4xf32>
  return %r, %i : tensor<4xf32>, tensor<3xf32>
}

// CHECK-LABEL: @cat_flat_not_if_inplace_would_be_lost(
// CHECK-NEXT: %[[I:[a-z0-9_]+]] = abut.concat inplace
// CHECK-NEXT: abut.concat %[[I]],
func.func @cat_flat_not_if_inplace_would_be_lost(%a: tensor<1xf32>, %b: tensor<2xf32>) -> tensor<4xf32> {
  %i = abut.concat inplace %a, %b : (tensor<1xf32>, tensor<2xf32>) -> tensor<3xf32>
  %r = abut.concat %i, %a : (tensor<3xf32>, tensor<1xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @cat_const(
// CHECK-NEXT: %[[K:[a-z0-9_]+]] = arith.constant dense<{{.}}[1, 2, 5], [3, 4, 6]{{.}}>
// CHECK-NEXT: return %[[K]]
func.func @cat_const() -> tensor<2x3xi8> {
  %a = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %b = arith.constant dense<[[5], [6]]> : tensor<2x1xi8>
  %r = abut.concat %a, %b axis = 1 : (tensor<2x2xi8>, tensor<2x1xi8>) -> tensor<2x3xi8>
  return %r : tensor<2x3xi8>
}

// CHECK-LABEL: @cat_const_not_above_the_limit(
// CHECK: abut.concat
func.func @cat_const_not_above_the_limit() -> tensor<65537xf32> {
  %a = arith.constant dense<2.0> : tensor<65536xf32>
  %b = arith.constant dense<3.0> : tensor<1xf32>
  %r = abut.concat %a, %b : (tensor<65536xf32>, tensor<1xf32>) -> tensor<65537xf32>
  return %r : tensor<65537xf32>
}

// CHECK-LABEL: @cat_fill_and_cat_empty(
// CHECK-NEXT: %[[F:[a-z0-9_]+]] = abut.full value = %{{.*}} : (f32) -> tensor<5xf32>
// CHECK-NEXT: %[[E:[a-z0-9_]+]] = abut.empty : () -> tensor<4xf32>
// CHECK-NEXT: abut.concat %[[F]], %{{.*}}, %[[E]] axis
func.func @cat_fill_and_cat_empty(%x: tensor<1xf32>, %v: f32) -> tensor<10xf32> {
  %a = abut.full value = %v : (f32) -> tensor<2xf32>
  %b = abut.full value = %v : (f32) -> tensor<3xf32>
  %e = abut.empty : () -> tensor<2xf32>
  %r = abut.concat %a, %b, %x, %e, %e : (tensor<2xf32>, tensor<3xf32>, tensor<1xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<10xf32>
  return %r : tensor<10xf32>
}

// CHECK-LABEL: @cat_fill_not_across_the_sign_of_zero(
// CHECK: abut.concat {{.*}} : (tensor<2xf32>, tensor<3xf32>)
func.func @cat_fill_not_across_the_sign_of_zero() -> tensor<5xf32> {
  %v = arith.constant -0.0 : f32
  %a = abut.zeros : () -> tensor<2xf32>
  %b = abut.full value = %v : (f32) -> tensor<3xf32>
  %r = abut.concat %a, %b : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %r : tensor<5xf32>
}

// CHECK-LABEL: @cat_slices(
// CHECK-NEXT: %[[S:[a-z0-9_]+]] = tensor.extract_slice %{{.*}}[1, 1] [5, 2] [1, 1]
// CHECK-NEXT: return %[[S]]
func.func @cat_slices(%x: tensor<8x4xf32>) -> tensor<5x2xf32> {
  %a = tensor.extract_slice %x[1, 1] [2, 2] [1, 1] : tensor<8x4xf32> to tensor<2x2xf32>
  %b = tensor.extract_slice %x[3, 1] [3, 2] [1, 1] : tensor<8x4xf32> to tensor<3x2xf32>
  %r = abut.concat %a, %b : (tensor<2x2xf32>, tensor<3x2xf32>) -> tensor<5x2xf32>
  return %r : tensor<5x2xf32>
}

// CHECK-LABEL: @cat_slices_not_with_a_gap_a_shift_or_a_stride(
// CHECK: abut.concat {{.*}} : (tensor<1x2xf32>, tensor<1x2xf32>, tensor<1x2xf32>, tensor<2x2xf32>)
func.func @cat_slices_not_with_a_gap_a_shift_or_a_stride(%x: tensor<8x4xf32>) -> tensor<5x2xf32> {
  %a = tensor.extract_slice %x[0, 0] [1, 2] [1, 1] : tensor<8x4xf32> to tensor<1x2xf32>
  %gap = tensor.extract_slice %x[2, 0] [1, 2] [1, 1] : tensor<8x4xf32> to tensor<1x2xf32>
  %shift = tensor.extract_slice %x[3, 1] [1, 2] [1, 1] : tensor<8x4xf32> to tensor<1x2xf32>
  %stride = tensor.extract_slice %x[4, 1] [2, 2] [2, 1] : tensor<8x4xf32> to tensor<2x2xf32>
  %r = abut.concat %a, %gap, %shift, %stride : (tensor<1x2xf32>, tensor<1x2xf32>, tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<5x2xf32>
  return %r : tensor<5x2xf32>
}

// CHECK-LABEL: @cat_split_keeps_the_check(
// CHECK-SAME: %[[X:[a-z0-9_]+]]:
// CHECK: abut.check {{.*}} (split S5)
// CHECK: return %[[X]] :
func.func @cat_split_keeps_the_check(%x: tensor<?xf32>) -> tensor<?xf32> {
  %a, %b = abut.split %x : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
  %r = abut.concat %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @cat_split_not_reordered_or_across_axes(
// CHECK-NEXT: %[[P:[a-z0-9_]+]]:2 = abut.split
// CHECK-NEXT: abut.concat %[[P]]#1, %[[P]]#0 axis = 0
// CHECK-NEXT: abut.concat %[[P]]#0, %[[P]]#1 axis = 1
func.func @cat_split_not_reordered_or_across_axes(%x: tensor<4x2xf32>) -> (tensor<4x2xf32>, tensor<2x4xf32>) {
  %a, %b = abut.split %x : (tensor<4x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>)
  %r = abut.concat %b, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  %s = abut.concat %a, %b axis = 1 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x4xf32>
  return %r, %s : tensor<4x2xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: @cat_run(
// CHECK-NEXT: %[[P:[a-z0-9_]+]]:2 = abut.split {{.*}} sizes = [3, 3]
// CHECK-NEXT: abut.concat %[[P]]#1, %[[P]]#0 axis
func.func @cat_run(%x: tensor<6xf32>) -> tensor<6xf32> {
  %a, %b, %c = abut.split %x sizes = [1, 2, 3] : (tensor<6xf32>) -> (tensor<1xf32>, tensor<2xf32>, tensor<3xf32>)
  %r = abut.concat %c, %a, %b : (tensor<3xf32>, tensor<1xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// CHECK-LABEL: @cat_run_not_if_a_part_has_another_use(
// CHECK-NEXT: sizes = [1, 2, 3]
func.func @cat_run_not_if_a_part_has_another_use(%x: tensor<6xf32>) -> (tensor<6xf32>, tensor<1xf32>) {
  %a, %b, %c = abut.split %x sizes = [1, 2, 3] : (tensor<6xf32>) -> (tensor<1xf32>, tensor<2xf32>, tensor<3xf32>)
  %r = abut.concat %c, %a, %b : (tensor<3xf32>, tensor<1xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %r, %a : tensor<6xf32>, tensor<1xf32>
}

// CHECK-LABEL: @slice_cat_and_extract_cat(
// CHECK-SAME: %[[B:[a-z0-9_]+]]: tensor<5xf32>
// CHECK-DAG: %[[I:[a-z0-9_]+]] = arith.constant 1 : index
// CHECK-DAG: tensor.extract_slice %[[B]][1] [2] [2]
// CHECK-DAG: tensor.extract %[[B]][%[[I]]]
func.func @slice_cat_and_extract_cat(%a: tensor<3xf32>, %b: tensor<5xf32>) -> (tensor<2xf32>, f32) {
  %i = arith.constant 4 : index
  %r = abut.concat %a, %b : (tensor<3xf32>, tensor<5xf32>) -> tensor<8xf32>
  %s = tensor.extract_slice %r[4] [2] [2] : tensor<8xf32> to tensor<2xf32>
  %e = tensor.extract %r[%i] : tensor<8xf32>
  return %s, %e : tensor<2xf32>, f32
}

// CHECK-LABEL: @no_reading_across_a_seam_or_at_an_unknown_index(
// CHECK-NEXT: %[[R:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: tensor.extract_slice %[[R]][2]
// CHECK-NEXT: tensor.extract %[[R]][
func.func @no_reading_across_a_seam_or_at_an_unknown_index(%a: tensor<3xf32>, %b: tensor<5xf32>, %i: index) -> (tensor<2xf32>, f32) {
  %r = abut.concat %a, %b : (tensor<3xf32>, tensor<5xf32>) -> tensor<8xf32>
  %s = tensor.extract_slice %r[2] [2] [1] : tensor<8xf32> to tensor<2xf32>
  %e = tensor.extract %r[%i] : tensor<8xf32>
  return %s, %e : tensor<2xf32>, f32
}

// CHECK-LABEL: @slice_cat_keeps_the_check(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<3x2xf32>,
// CHECK: abut.check {{.*}} (concat C5)
// CHECK: tensor.extract_slice %[[A]][0, 0]
func.func @slice_cat_keeps_the_check(%a: tensor<3x2xf32>, %b: tensor<5x?xf32>) -> tensor<2x2xf32> {
  %r = abut.concat %a, %b : (tensor<3x2xf32>, tensor<5x?xf32>) -> tensor<8x2xf32>
  %s = tensor.extract_slice %r[0, 0] [2, 2] [1, 1] : tensor<8x2xf32> to tensor<2x2xf32>
  return %s : tensor<2x2xf32>
}
