// RUN: abut-opt %s -p 'abut-bufferize,abut-codegen{cpu="x86-64-v4"}' | filecheck %s
// REQUIRES: x86

// Whole lines are written past the cache. A step reads two lines of each half, and asks for as many.
// CHECK: llvm.store {{.*}}nontemporal} : vector<16xi32>
// CHECK-COUNT-4: llvm.intr.prefetch
// CHECK: llvm.fmul {{.*}} : vector<32xf32>
// CHECK: llvm.fence
!half = tensor<4096x2048xf32>
func.func @main(%x: tensor<4096x4096xf32>) -> !half {
  %a, %b = abut.split %x axis = 1 : (tensor<4096x4096xf32>) -> (!half, !half)
  %r = linalg.mul ins(%a, %b : !half, !half) outs(%a : !half) -> !half
  return %r : !half
}
