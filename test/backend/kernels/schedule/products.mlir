// RUN: abut-opt %s --abut-kernels=schedule --cpu x86-64-v3 --threads 2 | filecheck %s
// REQUIRES: x86

// CHECK-LABEL: func @tiled
// CHECK: launch product
// CHECK: multiply 6 x 2 x 8(
func.func @tiled(%a: tensor<256x128xf32>, %b: tensor<128x64xf32>) -> tensor<256x64xf32> {
  %zeros = abut.zeros : () -> tensor<256x64xf32>
  %r = linalg.matmul ins(%a, %b : tensor<256x128xf32>, tensor<128x64xf32>) outs(%zeros : tensor<256x64xf32>) -> tensor<256x64xf32>
  return %r : tensor<256x64xf32>
}

// One row reads the matrix where it lies, half on each thread.
// CHECK-LABEL: func @thin
// CHECK: launch thin
// CHECK-NEXT: threads {{.*}} < 512 by 256
// CHECK-NOT: multiply
func.func @thin(%a: tensor<1x512xf32>, %b: tensor<512x512xf32>) -> tensor<1x512xf32> {
  %zeros = abut.zeros : () -> tensor<1x512xf32>
  %r = linalg.matmul ins(%a, %b : tensor<1x512xf32>, tensor<512x512xf32>) outs(%zeros : tensor<1x512xf32>) -> tensor<1x512xf32>
  return %r : tensor<1x512xf32>
}

// The number of rows chooses between the two at run time.
// CHECK-LABEL: func @dynamic
// CHECK: launch thin{{.*}} if -[[ROWS:n[0-9]+]] + 5 > 0
// CHECK: launch product{{.*}} if [[ROWS]] - 4 > 0
func.func @dynamic(%a: tensor<?x128xf32>, %b: tensor<128x64xf32>, %c: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x128xf32>, tensor<128x64xf32>) outs(%c : tensor<?x64xf32>) -> tensor<?x64xf32>
  return %r : tensor<?x64xf32>
}

// Products that differ only in their sizes share a kernel.
// CHECK-LABEL: func @shared
// CHECK: launch [[KERNEL:product[0-9]+]](
// CHECK: launch [[KERNEL]](
func.func @shared(%a: tensor<96x128xf32>, %b: tensor<128x64xf32>, %c: tensor<64x32xf32>) -> tensor<96x32xf32> {
  %zeros = abut.zeros : () -> tensor<96x64xf32>
  %p = linalg.matmul ins(%a, %b : tensor<96x128xf32>, tensor<128x64xf32>) outs(%zeros : tensor<96x64xf32>) -> tensor<96x64xf32>
  %more = abut.zeros : () -> tensor<96x32xf32>
  %r = linalg.matmul ins(%p, %c : tensor<96x64xf32>, tensor<64x32xf32>) outs(%more : tensor<96x32xf32>) -> tensor<96x32xf32>
  return %r : tensor<96x32xf32>
}

// The image's channels are contiguous, so the filter is laid out like them and they are summed last.
// CHECK-LABEL: func @one_channel
// CHECK: launch thin
// CHECK: sum in 8 lanes
// CHECK-NEXT: reduce(r0 < 96;
#image = affine_map<(x, c, k) -> (x + k, c)>
#filter = affine_map<(x, c, k) -> (c, k)>
#out = affine_map<(x, c, k) -> (x)>
func.func @one_channel(%image: tensor<4098x32xf32>, %filter: tensor<32x3xf32>) -> tensor<4096xf32> {
  %zeros = abut.zeros : () -> tensor<4096xf32>
  %r = linalg.generic {indexing_maps = [#image, #filter, #out], iterator_types = ["parallel", "reduction", "reduction"]} ins(%image, %filter : tensor<4098x32xf32>, tensor<32x3xf32>) outs(%zeros : tensor<4096xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %sum, %p : f32
    linalg.yield %s : f32
  } -> tensor<4096xf32>
  return %r : tensor<4096xf32>
}

// A dynamic batch may be short, so the lanes run along the 18 columns, though they leave some idle.
// CHECK-LABEL: func @short_batch
// CHECK: launch product
// CHECK-NEXT: threads {{.*}} < a{{[0-9]+}} by 16{{$}}
// CHECK: nest i0 < i0_length, i1 < i1_length, vector i1
#a = affine_map<(b, o, k) -> (k, b)>
#w = affine_map<(b, o, k) -> (k, o)>
#r = affine_map<(b, o, k) -> (b, o)>
func.func @short_batch(%a: tensor<128x?xf32>, %w: tensor<128x18xf32>, %c: tensor<?x18xf32>) -> tensor<?x18xf32> {
  %r = linalg.matmul indexing_maps = [#a, #w, #r] ins(%a, %w : tensor<128x?xf32>, tensor<128x18xf32>) outs(%c : tensor<?x18xf32>) -> tensor<?x18xf32>
  return %r : tensor<?x18xf32>
}

// Tiles hold whole blocks of six rows, which ask for their result and for the next panel.
// CHECK-LABEL: func @packed
// CHECK: threads {{.*}}i0 < a{{[0-9]+}} by {{.*}}multiples of 6
// CHECK: multiply 6 x {{.*}}next0={{.*}}), prefetch p
func.func @packed(%a: tensor<256x4xf32>) -> tensor<256x4xf32> {
  %b = arith.constant dense<[[1., 2., 3., 4.], [5., 6., 7., 8.], [9., 1., 2., 3.], [4., 5., 6., 7.]]> : tensor<4x4xf32>
  %zeros = abut.zeros : () -> tensor<256x4xf32>
  %r = linalg.matmul ins(%a, %b : tensor<256x4xf32>, tensor<4x4xf32>) outs(%zeros : tensor<256x4xf32>) -> tensor<256x4xf32>
  return %r : tensor<256x4xf32>
}

// A factor that already lies in panels is not packed again.
// CHECK-LABEL: func @in_panels
// CHECK-NOT: scratch{{[0-9]+}}[{{.*}}] = p
// CHECK: multiply 6 x 2 x 8({{.*}}), prefetch p
#rows = affine_map<(i, p, j, k) -> (i, k)>
#panels = affine_map<(i, p, j, k) -> (p, k, j)>
#sums = affine_map<(i, p, j, k) -> (i, p, j)>
func.func @in_panels(%a: tensor<9x128xf32>, %b: tensor<4x128x16xf32>) -> tensor<9x4x16xf32> {
  %zeros = abut.zeros : () -> tensor<9x4x16xf32>
  %r = linalg.contract indexing_maps = [#rows, #panels, #sums] ins(%a, %b : tensor<9x128xf32>, tensor<4x128x16xf32>) outs(%zeros : tensor<9x4x16xf32>) -> tensor<9x4x16xf32>
  return %r : tensor<9x4x16xf32>
}
