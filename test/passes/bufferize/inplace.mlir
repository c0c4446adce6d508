// RUN: abut-opt %s --abut-to-buffers -o %t
// RUN: filecheck %s < %t
// RUN: filecheck %s --check-prefix=COPIES < %t
// RUN: abut-opt %s -p abut-raise,abut-refine-shapes,canonicalize,cse,abut-propagate-layout | filecheck %s --check-prefix=FLAG

// These are all the copies.
// COPIES-NOT: memref.copy
// COPIES: @wins_over_a_plain_concat
// COPIES: memref.copy
// COPIES-NOT: memref.copy
// COPIES: @updated_while_an_operand_lives
// COPIES: memref.copy
// COPIES-NOT: memref.copy
// COPIES: @argument
// COPIES: memref.copy
// COPIES-NOT: memref.copy

!t = tensor<2x3xf32>
!wide = tensor<2x6xf32>

// CHECK-LABEL: @equal_producers_are_not_merged
// CHECK-COUNT-2: linalg.add
// FLAG-LABEL: @equal_producers_are_not_merged
// FLAG-COUNT-2: linalg.add
// FLAG: abut.concat inplace
func.func @equal_producers_are_not_merged(%x: !t) -> !wide {
  %e = tensor.empty() : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %b = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %r = abut.concat inplace %a, %b axis = 1 : (!t, !t) -> !wide
  return %r : !wide
}

// CHECK-LABEL: @wins_over_a_plain_concat
// CHECK: %[[HOME:.*]] = memref.alloc()
// CHECK: %[[SLOT:.*]] = memref.subview %[[HOME]][0, 0]
// CHECK: linalg.add {{.*}} outs(%[[SLOT]] :
// CHECK: memref.copy %[[SLOT]],
// CHECK: return %[[HOME]],
// FLAG-LABEL: @wins_over_a_plain_concat
// FLAG: abut.concat inplace
func.func @wins_over_a_plain_concat(%x: !t) -> (!wide, tensor<4x3xf32>) {
  %e = tensor.empty() : !t
  %ones = abut.ones_like %x : (!t) -> !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %r = abut.concat inplace %a, %ones axis = 1 : (!t, !t) -> !wide
  %s = abut.concat %ones, %a axis = 0 : (!t, !t) -> tensor<4x3xf32>
  return %r, %s : !wide, tensor<4x3xf32>
}

// CHECK-LABEL: @inside_a_plain_concat
// FLAG-LABEL: @inside_a_plain_concat
// FLAG: abut.concat inplace
func.func @inside_a_plain_concat(%x: !t) -> tensor<2x9xf32> {
  %e = tensor.empty() : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %c = linalg.sub ins(%a, %b : !t, !t) outs(%e : !t) -> !t
  %ab = abut.concat inplace %a, %b axis = 1 : (!t, !t) -> !wide
  %r = abut.concat %ab, %c axis = 1 : (!wide, !t) -> tensor<2x9xf32>
  return %r : tensor<2x9xf32>
}

// An update of the result takes a copy of it, so that the operands can stay.
// CHECK-LABEL: @updated_while_an_operand_lives
// CHECK: %[[HOME:.*]] = memref.alloc()
// CHECK: memref.copy %[[HOME]], %[[UPDATED:.*]] : memref<2x6xf32> to memref<2x6xf32>
// CHECK: memref.store %{{.*}}, %[[UPDATED]][
// FLAG-LABEL: @updated_while_an_operand_lives
// FLAG: abut.concat inplace
func.func @updated_while_an_operand_lives(%x: !t, %v: f32, %i: index) -> (!wide, !t) {
  %e = tensor.empty() : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %b = linalg.mul ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %c = abut.concat inplace %a, %b axis = 1 : (!t, !t) -> !wide
  %r = tensor.insert %v into %c[%i, %i] : !wide
  %d = linalg.sub ins(%a, %x : !t, !t) outs(%e : !t) -> !t
  return %r, %d : !wide, !t
}

// The caller can pass the slot itself.
// CHECK-LABEL: @argument
// CHECK-SAME: (%[[X:.*]]: memref<2x3xf32>)
// CHECK: memref.copy %[[X]],
// FLAG-LABEL: @argument
// FLAG: abut.concat inplace
func.func @argument(%x: !t) -> !wide {
  %e = tensor.empty() : !t
  %a = linalg.add ins(%x, %x : !t, !t) outs(%e : !t) -> !t
  %r = abut.concat inplace %x, %a axis = 1 : (!t, !t) -> !wide
  return %r : !wide
}
