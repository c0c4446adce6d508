// RUN: abut-opt %s --entry layers --state 0=0 --abut-simplify-state | filecheck %s
// RUN: abut-opt %s --entry layers --state 0=0 --abut-explain | filecheck %s --check-prefix=EXPLAIN
// RUN: abut-opt %s --entry layers --state 0=0 --abut-check-buffers 2>&1 | filecheck %s --check-prefix=PROOF

// CHECK-LABEL: @layers
// CHECK-SAME: (%[[WHOLE:[^:]*]]: tensor<2x?x4xf32> {{[^%]*}}, %[[X:[^:]*]]: tensor<1x1x4xf32>,
// CHECK-SAME: %[[A:[^:]*]]: tensor<1x?x4xf32> {{[^%]*}}offsets = array<i64: 0, 0, 0>
// CHECK-SAME: %[[B:[^:]*]]: tensor<1x?x4xf32> {{[^%]*}}offsets = array<i64: 1, 0, 0>
// CHECK: %[[FIRST:.*]] = abut.concat %[[A]], %[[X]]
// CHECK: %[[SECOND:.*]] = abut.concat %[[B]], %[[X]]
// CHECK: return %[[WHOLE]], %[[FIRST]], %[[SECOND]]

// EXPLAIN: state in0 (tensor<2x?x4xf32>): grows in place along axis 1, stored as 2 parts of tensor<1x?x4xf32>
// EXPLAIN-NEXT: a step writes 32 bytes, because they are added to it

// PROOF: every read is proved right
!whole = tensor<2x?x4xf32>
!layer = tensor<1x?x4xf32>
!row = tensor<1x1x4xf32>
func.func @layers(%cache: !whole, %x: !row) -> !whole {
  %a, %b = abut.split %cache axis = 0 : (!whole) -> (!layer, !layer)
  %first = abut.concat %a, %x axis = 1 : (!layer, !row) -> !layer
  %second = abut.concat %b, %x axis = 1 : (!layer, !row) -> !layer
  %next = abut.concat %first, %second axis = 0 : (!layer, !layer) -> !whole
  return %next : !whole
}
