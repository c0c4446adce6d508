// RUN: abut-opt %s --abut-kernels=schedule --cpu x86-64-v3 --threads 2 | filecheck %s
// REQUIRES: x86

// The passes of a softmax run row by row, and sum along the row.
// CHECK-LABEL: func @softmax
// CHECK: launch band
// CHECK: sum in {{[0-9]+}} lanes
// CHECK-NOT: launch
!t = tensor<512x1000xf32>
func.func @softmax(%x: !t) -> !t {
  %e = tensor.empty() : !t
  %r = linalg.softmax dimension(1) ins(%x : !t) outs(%e : !t) -> !t
  return %r : !t
}

// CHECK-LABEL: func @tail
// CHECK: vector i0 by {{[0-9]+}}, masked tail
func.func @tail(%x: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// AVX2 is slow to store under a mask, so a tail of known length is narrower vectors.
// CHECK-LABEL: func @known_tail
// CHECK: vector i0 by 8, narrow tail
func.func @known_tail(%x: tensor<23xf32>) -> tensor<23xf32> {
  %r = linalg.negf ins(%x : tensor<23xf32>) outs(%x : tensor<23xf32>) -> tensor<23xf32>
  return %r : tensor<23xf32>
}

// CHECK-LABEL: func @transpose
// CHECK: Transpose(
func.func @transpose(%x: !t) -> tensor<1000x512xf32> {
  %e = tensor.empty() : tensor<1000x512xf32>
  %r = linalg.transpose ins(%x : !t) outs(%e : tensor<1000x512xf32>) permutation = [1, 0]
  return %r : tensor<1000x512xf32>
}

// A result that no cache can hold is written past it.
// CHECK-LABEL: func @large
// CHECK: launch stream
!half = tensor<4096x2048xf32>
func.func @large(%x: !half, %y: !half) -> tensor<4096x4096xf32> {
  %r = abut.concat %x, %y axis = 1 : (!half, !half) -> tensor<4096x4096xf32>
  return %r : tensor<4096x4096xf32>
}

// Each half of a row is asked for one row ahead, not one page, which would be the other half.
// CHECK-LABEL: func @halves
// CHECK: launch stream
// CHECK: prefetch 16384
func.func @halves(%x: tensor<4096x4096xf32>) -> !half {
  %a, %b = abut.split %x axis = 1 : (tensor<4096x4096xf32>) -> (!half, !half)
  %r = linalg.mul ins(%a, %b : !half, !half) outs(%a : !half) -> !half
  return %r : !half
}

// Two vectors hide the latency of the polynomial, also in a short row.
// CHECK-LABEL: func @deep
// CHECK: vector i0 by 16
func.func @deep(%x: tensor<16xf32>) -> tensor<16xf32> {
  %r = math.exp %x : tensor<16xf32>
  return %r : tensor<16xf32>
}
