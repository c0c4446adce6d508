// RUN: abut-opt %s --abut-drop-annotations | filecheck %s --check-prefix=DROP
// RUN: abut-opt %s --abut-decompose | filecheck %s --check-prefix=DECOMPOSE
// RUN: abut-opt %s --abut-inline | filecheck %s --check-prefix=INLINE
// RUN: abut-opt %s --abut-insert-checks | filecheck %s --check-prefix=CHECKS
// RUN: abut-opt %s --abut-insert-checks --abut-lower-checks | filecheck %s --check-prefix=ASSERTS
// RUN: abut-opt %s --abut-signless | filecheck %s --check-prefix=SIGNLESS
// RUN: abut-opt %s --abut-lower-random | filecheck %s --check-prefix=RANDOM
// RUN: abut-opt %s --abut-lower-random --abut-lower-to-linalg | filecheck %s --check-prefix=LINALG

!t = tensor<4xf32>

// DROP-LABEL: @negated(%arg0: tensor<4xf32>) -> tensor<4xf32> {
// DECOMPOSE-LABEL: @negated(
// DECOMPOSE: linalg.generic
// DECOMPOSE: arith.negf %{{.*}} : f32
func.func @negated(%x: !t {bufferization.writable = true}) -> !t attributes {no_inline} {
  %r = arith.negf %x : !t
  return %r : !t
}

// INLINE-NOT: @twice
func.func private @twice(%x: !t) -> !t {
  %r = arith.addf %x, %x : !t
  return %r : !t
}

// INLINE-LABEL: @calls(
// INLINE-NEXT: %[[SUM:.*]] = arith.addf %arg0, %arg0
// INLINE-NEXT: call @negated(%[[SUM]])
func.func @calls(%x: !t) -> !t {
  %a = call @twice(%x) : (!t) -> !t
  %b = call @negated(%a) : (!t) -> !t
  return %b : !t
}

// CHECKS-LABEL: @joined(
// CHECKS: abut.check {{.*}}concat C5
// CHECKS: abut.concat
// ASSERTS-LABEL: @joined(
// ASSERTS-NOT: abut.check
// ASSERTS: cf.assert {{.*}}concat C5
// LINALG-LABEL: @joined(
// LINALG-NOT: abut.concat
// LINALG: tensor.concat dim(1) %arg0, %arg1
func.func @joined(%x: tensor<?x2xf32>, %y: tensor<?x3xf32>) -> tensor<?x5xf32> {
  %r = abut.concat %x, %y axis = 1 : (tensor<?x2xf32>, tensor<?x3xf32>) -> tensor<?x5xf32>
  return %r : tensor<?x5xf32>
}

// SIGNLESS-LABEL: @bytes(%arg0: tensor<4xi8> {abut.dtype = ui8}) -> (tensor<4xi8> {abut.dtype = ui8})
func.func @bytes(%x: tensor<4xui8>) -> tensor<4xui8> {
  return %x : tensor<4xui8>
}

// These are the two multipliers of Philox4x32.
// RANDOM-LABEL: @drawn(
// RANDOM-NOT: abut.rand
// RANDOM-DAG: linalg.generic
// RANDOM-DAG: arith.constant {{3528531795|-766435501}}
// RANDOM-DAG: arith.constant {{3449720151|-845247145}}
func.func @drawn(%x: !t, %key: i64) -> !t {
  %r = abut.random_uniform_like %x key = %key : (!t, i64) -> !t
  return %r : !t
}
