// RUN: abut-opt %s --abut-kernels=fuse-siblings | filecheck %s

// One nest stores whole rows.
// CHECK: nest i0 < 64{{$}}
// CHECK-NEXT: out0[4*i0] = arg0[2*i0]
// CHECK-NEXT: out0[4*i0 + 1] = arg0[2*i0 + 1]
// CHECK-NEXT: out0[4*i0 + 2] = arg1[2*i0]
// CHECK-NEXT: out0[4*i0 + 3] = arg1[2*i0 + 1]
!t = tensor<64x2xf32>
func.func @main(%x: !t, %y: !t) -> tensor<64x4xf32> {
  %r = abut.concat %x, %y axis = 1 : (!t, !t) -> tensor<64x4xf32>
  return %r : tensor<64x4xf32>
}
