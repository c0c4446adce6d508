// RUN: abut-opt %s --abut-kernels=drop-dead-stores | filecheck %s

// Nothing reads the second half of the buffer.
// CHECK: = exp(
// CHECK-NOT: = log(
func.func @main(%x: memref<8xf32>) -> memref<8xf32> {
  %both = memref.alloc() : memref<16xf32>
  %a = memref.subview %both[0] [8] [1] : memref<16xf32> to memref<8xf32, strided<[1]>>
  %b = memref.subview %both[8] [8] [1] : memref<16xf32> to memref<8xf32, strided<[1], offset: 8>>
  linalg.exp ins(%x : memref<8xf32>) outs(%a : memref<8xf32, strided<[1]>>)
  linalg.log ins(%x : memref<8xf32>) outs(%b : memref<8xf32, strided<[1], offset: 8>>)
  linalg.abs ins(%a : memref<8xf32, strided<[1]>>) outs(%x : memref<8xf32>)
  return %x : memref<8xf32>
}
