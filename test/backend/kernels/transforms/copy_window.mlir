// RUN: abut-opt %s --abut-kernels=inline-computations | filecheck %s

// The concat is stored for the sum, but its window comes from the operands.
// CHECK-DAG: out0[64*i0 + i1] = arg0[64*i0 + i1 + 16]
// CHECK-DAG: out0[64*i0 + i1 + 48] = arg1[16*i0 + i1]
!state = tensor<4x64xf32>
!new = tensor<4x16xf32>
!both = tensor<4x80xf32>
func.func @main(%s: !state, %x: !new) -> (!state, tensor<4xf32>) {
  %joined = abut.concat %s, %x axis = 1 : (!state, !new) -> !both
  %zeros = abut.zeros : () -> tensor<4xf32>
  %sums = linalg.reduce { arith.addf } ins(%joined : !both) outs(%zeros : tensor<4xf32>) dimensions = [1]
  %next = tensor.extract_slice %joined[0, 16] [4, 64] [1, 1] : !both to !state
  return %next, %sums : !state, tensor<4xf32>
}
