// RUN: abut-opt %s --split-input-file --abut-explain | filecheck %s
// RUN: abut-opt %s --split-input-file --abut-check-buffers 2>&1 >/dev/null | filecheck %s --check-prefix=PROOF
// RUN: abut-opt %s --split-input-file --abut-to-buffers | filecheck %s --check-prefix=BUFFERS
// PROOF-COUNT-7: every read is proved right

// CHECK: abut.concat inplace
// CHECK-NEXT: operand 0 {{.*}} aliased
// CHECK-NEXT: operand 1 {{.*}} aliased
// CHECK: value 0 (tensor<?x4xf32>): grows in place along axis 0
// CHECK-NEXT: total: 0 bytes copied in 0 copies
// BUFFERS-LABEL: @append
// BUFFERS: scf.for {{.*}} iter_args(%[[OLD:.*]] = %{{.*}}, %[[LENGTH:.*]] = %
// BUFFERS: %[[ROOMY:.*]] = scf.if
// BUFFERS-NEXT: scf.yield %[[OLD]]
// BUFFERS: %[[HOME:.*]] = memref.subview %[[ROOMY]]
// BUFFERS: %[[SLOT:.*]] = memref.subview %[[HOME]][%[[LENGTH]], 0] [1, 4]
// BUFFERS-NEXT: linalg.exp {{.*}} outs(%[[SLOT]]
func.func @append(%x: tensor<1x4xf32>, %n: index) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %none = tensor.empty(%c0) : tensor<?x4xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %none) -> tensor<?x4xf32> {
    %e = tensor.empty() : tensor<1x4xf32>
    %row = linalg.exp ins(%x : tensor<1x4xf32>) outs(%e : tensor<1x4xf32>) -> tensor<1x4xf32>
    %next = abut.concat inplace %s, %row axis = 0 : (tensor<?x4xf32>, tensor<1x4xf32>) -> tensor<?x4xf32>
    scf.yield %next : tensor<?x4xf32>
  }
  return %r : tensor<?x4xf32>
}

// -----
// Both spellings of a sliding window, and growth at the front of the last axis.
// CHECK: value 0 (tensor<2x6xf32>): slides in place along axis 1
// CHECK-NEXT: value 1 (tensor<2x6xf32>): slides in place along axis 1
// CHECK-NEXT: value 2 (tensor<2x?xf32>): grows in place along axis 1
!window = tensor<2x6xf32>
!new = tensor<2x1xf32>
func.func @slide(%x: !new, %w: !window, %t: tensor<2x?xf32>, %n: index) -> (!window, !window, tensor<2x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %w, %b = %w, %c = %t) -> (!window, !window, tensor<2x?xf32>) {
    %joined = abut.concat %a, %x axis = 1 : (!window, !new) -> tensor<2x7xf32>
    %next_a = tensor.extract_slice %joined[0, 1] [2, 6] [1, 1] : tensor<2x7xf32> to !window
    %cut = tensor.extract_slice %b[0, 1] [2, 5] [1, 1] : !window to tensor<2x5xf32>
    %next_b = abut.concat %cut, %x axis = 1 : (tensor<2x5xf32>, !new) -> !window
    %next_c = abut.concat %x, %c axis = 1 : (!new, tensor<2x?xf32>) -> tensor<2x?xf32>
    scf.yield %next_a, %next_b, %next_c : !window, !window, tensor<2x?xf32>
  }
  return %r#0, %r#1, %r#2 : !window, !window, tensor<2x?xf32>
}

// -----
// A few columns of a wide window are stored as rows.
// CHECK: value 0 (tensor<16x6xf32>): slides in place along axis 1
// BUFFERS-LABEL: @columns
// BUFFERS: memref.transpose {{.*}} memref<{{.*}}x16xf32> to memref<16x{{.*}}strided<[1, 16]>>
func.func @columns(%x: tensor<16x1xf32>, %w: tensor<16x6xf32>, %n: index) -> tensor<16x6xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %w) -> tensor<16x6xf32> {
    %cut = tensor.extract_slice %s[0, 1] [16, 5] [1, 1] : tensor<16x6xf32> to tensor<16x5xf32>
    %next = abut.concat %cut, %x axis = 1 : (tensor<16x5xf32>, tensor<16x1xf32>) -> tensor<16x6xf32>
    scf.yield %next : tensor<16x6xf32>
  }
  return %r : tensor<16x6xf32>
}

// -----
// A row is kept on a condition, in a loop that goes on with the window of the loop around it.
// CHECK: scf.for carries
// CHECK-NEXT: grows in place
// CHECK-NEXT: scf.for carries
// CHECK-NEXT: grows in place
// BUFFERS-LABEL: @nested
// BUFFERS: scf.for
// BUFFERS-NEXT: scf.for
!t = tensor<?xf32>
func.func @nested(%first: !t, %x: tensor<2xf32>, %n: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %first) -> !t {
    %inner = scf.for %j = %c0 to %n step %c1 iter_args(%u = %s) -> !t {
      %keeps = arith.cmpi ne, %i, %j : index
      %next = scf.if %keeps -> !t {
        %longer = abut.concat %u, %x axis = 0 : (!t, tensor<2xf32>) -> !t
        scf.yield %longer : !t
      } else {
        scf.yield %u : !t
      }
      scf.yield %next : !t
    }
    scf.yield %inner : !t
  }
  return %r : !t
}

// -----
// CHECK: value 0 (tensor<4xf32>): updated in place{{$}}
// CHECK-NEXT: value 1 (tensor<4xf32>): updated in place along axis 0
// CHECK-NEXT: value 2 (tensor<4xf32>): alternates two buffers, because {{.*}} computes all of the next value
!t = tensor<4xf32>
!one = tensor<1xf32>
func.func @others(%first: !t, %x: !one, %n: index) -> (!t, !t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %first, %b = %first, %c = %first) -> (!t, !t, !t) {
    %next_a = tensor.insert_slice %x into %a[2] [1] [1] : !one into !t
    %head = tensor.extract_slice %b[0] [3] [1] : !t to tensor<3xf32>
    %next_b = abut.concat %head, %x axis = 0 : (tensor<3xf32>, !one) -> !t
    %e = tensor.empty() : !t
    %next_c = linalg.add ins(%c, %next_b : !t, !t) outs(%e : !t) -> !t
    scf.yield %next_a, %next_b, %next_c : !t, !t, !t
  }
  return %r#0, %r#1, %r#2 : !t, !t, !t
}

// -----
// CHECK: value 0 (tensor<4xf32>): alternates two buffers, because the next value overwrites a part of the old one, which linalg.add needs
!t = tensor<4xf32>
func.func @still_needed(%first: !t, %x: tensor<1xf32>, %n: index) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %first, %sum = %first) -> (!t, !t) {
    %head = tensor.extract_slice %s[0] [3] [1] : !t to tensor<3xf32>
    %next = abut.concat %head, %x axis = 0 : (tensor<3xf32>, tensor<1xf32>) -> !t
    %both = linalg.add ins(%s, %next : !t, !t) outs(%sum : !t) -> !t
    scf.yield %next, %both : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}

// -----
// CHECK: copied, {{.*}} because it is handed on, but lies in the buffer of a carried value
!t = tensor<?xf32>
func.func @remembers(%first: !t, %x: tensor<1xf32>, %n: index) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %first, %before = %first) -> (!t, !t) {
    %next = abut.concat %s, %x axis = 0 : (!t, tensor<1xf32>) -> !t
    scf.yield %next, %s : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}
