// RUN: abut-opt %s --pass-pipeline='builtin.module(cse)' | filecheck %s

// CHECK-LABEL: @equal_ops_merge(
// CHECK-NEXT: %[[C:[a-z0-9_]+]] = abut.concat
// CHECK-NEXT: %[[D:[a-z0-9_]+]] = abut.concat {{.*}} axis = 1
// CHECK-NEXT: %[[R:[a-z0-9_]+]] = abut.random_normal
// CHECK-NEXT: return %[[C]], %[[C]], %[[D]], %[[R]], %[[R]] :
func.func @equal_ops_merge(%a: tensor<2x2xf32>, %key: i64) -> (tensor<4x2xf32>, tensor<4x2xf32>, tensor<?x?xf32>, tensor<2xf32>, tensor<2xf32>) {
  %0 = abut.concat %a, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  %1 = abut.concat %a, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  %2 = abut.concat %a, %a axis = 1 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<?x?xf32>
  %3 = abut.random_normal key = %key : (i64) -> tensor<2xf32>
  %4 = abut.random_normal key = %key : (i64) -> tensor<2xf32>
  return %0, %1, %2, %3, %4 : tensor<4x2xf32>, tensor<4x2xf32>, tensor<?x?xf32>, tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @unused_ops_go_but_a_check_stays(
// CHECK-NEXT: abut.check
// CHECK-NEXT: return
func.func @unused_ops_go_but_a_check_stays(%a: tensor<2xf32>, %holds: i1) {
  %0:2 = abut.split %a : (tensor<2xf32>) -> (tensor<1xf32>, tensor<1xf32>)
  %1 = abut.zeros_like %a : (tensor<2xf32>) -> tensor<2xf32>
  %2 = abut.concat inplace %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  abut.check %holds message = "failed" : (i1) -> ()
  return
}
