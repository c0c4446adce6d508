// RUN: abut-opt %s --canonicalize | filecheck %s

// CHECK-LABEL: @split_one_keeps_the_check(
// CHECK-SAME: %[[X:[a-z0-9_]+]]: tensor<?xf32>,
// CHECK: abut.check {{.*}} (split S4)
// CHECK: return %[[X]] :
func.func @split_one_keeps_the_check(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
  %r = abut.split %x sizes = [%n] : (tensor<?xf32>, index) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @split_equal_only_if_static(
// CHECK-NEXT: sizes = [2, 2]
// CHECK-NEXT: axis = 0 : (tensor<?xf32>)
func.func @split_equal_only_if_static(%x: tensor<4xf32>, %y: tensor<?xf32>) -> (tensor<2xf32>, tensor<?xf32>) {
  %p:2 = abut.split %x : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  %q:2 = abut.split %y : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
  return %p#0, %q#0 : tensor<2xf32>, tensor<?xf32>
}

// CHECK-LABEL: @split_sizes(
// CHECK-NEXT: sizes = [1, 3] : (tensor<4xf32>) -> (tensor<1xf32>, tensor<3xf32>)
func.func @split_sizes(%x: tensor<4xf32>) -> (tensor<?xf32>, tensor<3xf32>) {
  %n = arith.constant 1 : index
  %p:2 = abut.split %x sizes = [%n, 3] : (tensor<4xf32>, index) -> (tensor<?xf32>, tensor<3xf32>)
  return %p#0, %p#1 : tensor<?xf32>, tensor<3xf32>
}

// CHECK-LABEL: @split_sizes_not_if_they_do_not_sum(
// CHECK: sizes = [%{{.*}}, 3]
func.func @split_sizes_not_if_they_do_not_sum(%x: tensor<4xf32>) -> (tensor<?xf32>, tensor<3xf32>) {
  %n = arith.constant 2 : index
  %p:2 = abut.split %x sizes = [%n, 3] : (tensor<4xf32>, index) -> (tensor<?xf32>, tensor<3xf32>)
  return %p#0, %p#1 : tensor<?xf32>, tensor<3xf32>
}

// CHECK-LABEL: @split_zero(
// CHECK-DAG: sizes = [1, 3]
// CHECK-DAG: %[[E:[a-z0-9_]+]] = abut.empty : () -> tensor<0xf32>
// CHECK: return %{{.*}}, %[[E]],
func.func @split_zero(%x: tensor<4xf32>) -> (tensor<1xf32>, tensor<0xf32>, tensor<3xf32>) {
  %p:3 = abut.split %x sizes = [1, 0, 3] : (tensor<4xf32>) -> (tensor<1xf32>, tensor<0xf32>, tensor<3xf32>)
  return %p#0, %p#1, %p#2 : tensor<1xf32>, tensor<0xf32>, tensor<3xf32>
}

// CHECK-LABEL: @split_zero_keeps_one_part(
// CHECK-SAME: %[[X:[a-z0-9_]+]]:
// CHECK: return %[[X]],
func.func @split_zero_keeps_one_part(%x: tensor<0xf32>) -> (tensor<0xf32>, tensor<0xf32>) {
  %p:2 = abut.split %x : (tensor<0xf32>) -> (tensor<0xf32>, tensor<0xf32>)
  return %p#0, %p#1 : tensor<0xf32>, tensor<0xf32>
}

// CHECK-LABEL: @split_dead(
// CHECK-NEXT: sizes = [1, 2, 7]
func.func @split_dead(%x: tensor<10xf32>) -> tensor<2xf32> {
  %p:4 = abut.split %x sizes = [1, 2, 3, 4] : (tensor<10xf32>) -> (tensor<1xf32>, tensor<2xf32>, tensor<3xf32>, tensor<4xf32>)
  return %p#1 : tensor<2xf32>
}

// CHECK-LABEL: @split_dead_keeps_the_checks(
// CHECK: abut.check {{.*}} size 1 is {}, but sizes must not be negative
// CHECK: abut.split %{{.*}} axis = 0 sizes = [1, %{{[a-z0-9_]+}}]
func.func @split_dead_keeps_the_checks(%x: tensor<10xf32>, %m: index, %n: index) -> tensor<1xf32> {
  %p:3 = abut.split %x sizes = [1, %m, %n] : (tensor<10xf32>, index, index) -> (tensor<1xf32>, tensor<?xf32>, tensor<?xf32>)
  return %p#0 : tensor<1xf32>
}

// CHECK-LABEL: @split_flat(
// CHECK-NEXT: sizes = [1, 2, 3]
// CHECK-NEXT: return
func.func @split_flat(%x: tensor<6xf32>) -> (tensor<1xf32>, tensor<2xf32>, tensor<3xf32>) {
  %p:2 = abut.split %x sizes = [1, 5] : (tensor<6xf32>) -> (tensor<1xf32>, tensor<5xf32>)
  %q:2 = abut.split %p#1 sizes = [2, 3] : (tensor<5xf32>) -> (tensor<2xf32>, tensor<3xf32>)
  return %p#0, %q#0, %q#1 : tensor<1xf32>, tensor<2xf32>, tensor<3xf32>
}

// CHECK-LABEL: @split_flat_not_across_axes_or_if_shared(
// CHECK-NEXT: %[[P:[a-z0-9_]+]]:2 = abut.split
// CHECK-NEXT: abut.split %[[P]]#0
// CHECK-NEXT: abut.split %[[P]]#1
func.func @split_flat_not_across_axes_or_if_shared(%x: tensor<4x2xf32>) -> (tensor<2x1xf32>, tensor<1x2xf32>, tensor<2x2xf32>) {
  %p:2 = abut.split %x : (tensor<4x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>)
  %q:2 = abut.split %p#0 axis = 1 : (tensor<2x2xf32>) -> (tensor<2x1xf32>, tensor<2x1xf32>)
  %r:2 = abut.split %p#1 : (tensor<2x2xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>)
  return %q#0, %r#0, %p#1 : tensor<2x1xf32>, tensor<1x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: @split_cat_keeps_the_check(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<?x?xf32>, %[[B:[a-z0-9_]+]]:
// CHECK: abut.check {{.*}} (concat C5)
// CHECK: return %[[A]], %[[B]] :
func.func @split_cat_keeps_the_check(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %n = tensor.dim %b, %c0 : tensor<?x?xf32>
  %c = abut.concat %a, %b : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %p:2 = abut.split %c sizes = [%m, %n] : (tensor<?x?xf32>, index, index) -> (tensor<?x?xf32>, tensor<?x?xf32>)
  return %p#0, %p#1 : tensor<?x?xf32>, tensor<?x?xf32>
}

// CHECK-LABEL: @split_cat_not_if_sizes_may_differ(
// CHECK-NEXT: %[[C:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: abut.split %[[C]]
func.func @split_cat_not_if_sizes_may_differ(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %c = abut.concat %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %p:2 = abut.split %c sizes = [2, 2] : (tensor<?xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  return %p#0, %p#1 : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @split_cat_not_across_axes(
// CHECK-NEXT: %[[C:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: abut.split %[[C]] axis = 1
func.func @split_cat_not_across_axes(%a: tensor<1x2xf32>, %b: tensor<1x2xf32>) -> (tensor<2x1xf32>, tensor<2x1xf32>) {
  %c = abut.concat %a, %b : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %p:2 = abut.split %c axis = 1 : (tensor<2x2xf32>) -> (tensor<2x1xf32>, tensor<2x1xf32>)
  return %p#0, %p#1 : tensor<2x1xf32>, tensor<2x1xf32>
}

// CHECK-LABEL: @regroup_keeps_inplace(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<1xf32>, %[[B:[a-z0-9_]+]]: tensor<2xf32>, %[[C:[a-z0-9_]+]]:
// CHECK-NEXT: abut.concat inplace %[[A]], %[[B]] axis
// CHECK-NEXT: abut.split %[[C]] axis = 0 sizes = [1, 3]
func.func @regroup_keeps_inplace(%a: tensor<1xf32>, %b: tensor<2xf32>, %c: tensor<4xf32>) -> (tensor<3xf32>, tensor<1xf32>, tensor<3xf32>) {
  %r = abut.concat inplace %a, %b, %c : (tensor<1xf32>, tensor<2xf32>, tensor<4xf32>) -> tensor<7xf32>
  %p:3 = abut.split %r sizes = [3, 1, 3] : (tensor<7xf32>) -> (tensor<3xf32>, tensor<1xf32>, tensor<3xf32>)
  return %p#0, %p#1, %p#2 : tensor<3xf32>, tensor<1xf32>, tensor<3xf32>
}

// CHECK-LABEL: @regroup_not_if_shared_or_without_a_common_seam(
// CHECK-NEXT: %[[R:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: abut.split %[[R]]
// CHECK-NEXT: %[[S:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: abut.split %[[S]]
func.func @regroup_not_if_shared_or_without_a_common_seam(%a: tensor<1xf32>, %b: tensor<2xf32>) -> (tensor<5xf32>, tensor<3xf32>, tensor<2xf32>) {
  %r = abut.concat %a, %b, %b : (tensor<1xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<5xf32>
  %p:2 = abut.split %r sizes = [3, 2] : (tensor<5xf32>) -> (tensor<3xf32>, tensor<2xf32>)
  %s = abut.concat %a, %b : (tensor<1xf32>, tensor<2xf32>) -> tensor<3xf32>
  %q:2 = abut.split %s sizes = [2, 1] : (tensor<3xf32>) -> (tensor<2xf32>, tensor<1xf32>)
  return %r, %p#0, %q#0 : tensor<5xf32>, tensor<3xf32>, tensor<2xf32>
}

// CHECK-LABEL: @split_const(
// CHECK-DAG: dense<[1, 2]>
// CHECK-DAG: dense<[3, 4]>
// CHECK-NOT: abut.split
func.func @split_const() -> (tensor<2xi8>, tensor<2xi8>) {
  %k = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
  %p:2 = abut.split %k : (tensor<4xi8>) -> (tensor<2xi8>, tensor<2xi8>)
  return %p#0, %p#1 : tensor<2xi8>, tensor<2xi8>
}

// CHECK-LABEL: @split_const_not_if_shared(
// CHECK: abut.split
func.func @split_const_not_if_shared() -> (tensor<2xi8>, tensor<4xi8>) {
  %k = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
  %p:2 = abut.split %k : (tensor<4xi8>) -> (tensor<2xi8>, tensor<2xi8>)
  return %p#0, %k : tensor<2xi8>, tensor<4xi8>
}

// CHECK-LABEL: @split_fill(
// CHECK-NOT: abut.split
// CHECK: abut.full value = %{{.*}} : (f32) -> tensor<2xf32>
// CHECK: abut.empty : () -> tensor<1xf32>
// CHECK: abut.ones : () -> tensor<3xf32>
func.func @split_fill() -> (tensor<4xf32>, tensor<2xf32>, tensor<1xf32>, tensor<3xf32>) {
  %k = arith.constant dense<7.0> : tensor<4xf32>
  %p:2 = abut.split %k : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  %e = abut.empty : () -> tensor<2xf32>
  %q:2 = abut.split %e : (tensor<2xf32>) -> (tensor<1xf32>, tensor<1xf32>)
  %o = abut.ones : () -> tensor<8xf32>
  %s = tensor.extract_slice %o[1] [3] [2] : tensor<8xf32> to tensor<3xf32>
  return %k, %p#0, %q#0, %s : tensor<4xf32>, tensor<2xf32>, tensor<1xf32>, tensor<3xf32>
}

// CHECK-LABEL: @draws_are_never_split_or_merged(
// CHECK-NEXT: %[[R:[a-z0-9_]+]] = abut.random_normal {{.*}} -> tensor<4xf32>
// CHECK-NEXT: abut.split %[[R]]
// CHECK-NEXT: abut.concat %[[R]], %[[R]]
func.func @draws_are_never_split_or_merged(%key: i64) -> (tensor<2xf32>, tensor<8xf32>) {
  %r = abut.random_normal key = %key : (i64) -> tensor<4xf32>
  %p:2 = abut.split %r : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  %c = abut.concat %r, %r : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %p#0, %c : tensor<2xf32>, tensor<8xf32>
}
