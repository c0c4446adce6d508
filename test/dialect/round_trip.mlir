// RUN: abut-opt %s | abut-opt --mlir-print-op-generic | tee %t | abut-opt | filecheck %s
// RUN: filecheck %s --check-prefix=GENERIC < %t
// RUN: xdsl-opt %s --allow-unregistered-dialect | filecheck %s

// GENERIC: "abut.concat"(%{{.*}}) {axis = -1 : i64, inplace, tag = "kept"}
// GENERIC: "abut.split"(%{{.*}}) {axis = 1 : i64, sizes = array<i64: 1, 2>}

// CHECK-LABEL: @concat(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<2x3xf32>, %[[B:[a-z0-9_]+]]: tensor<2x?xf32>
// CHECK-NEXT: abut.concat %[[A]] axis = 0 : (tensor<2x3xf32>) -> tensor<2x3xf32>
// CHECK-NEXT: abut.concat inplace %[[A]], %[[B]] axis = -1 {tag = "kept"} : (tensor<2x3xf32>, tensor<2x?xf32>) -> tensor<2x7xf32>
func.func @concat(%a: tensor<2x3xf32>, %b: tensor<2x?xf32>) {
  %0 = abut.concat %a : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = abut.concat inplace %a, %b axis = -1 {tag = "kept"} : (tensor<2x3xf32>, tensor<2x?xf32>) -> tensor<2x7xf32>
  return
}

// CHECK-LABEL: @split(
// CHECK-SAME: %[[A:[a-z0-9_]+]]: tensor<2x3xf32>, %[[M:[a-z0-9_]+]]: index, %[[N:[a-z0-9_]+]]: index
// CHECK-NEXT: abut.split %[[A]] axis = 0 : (tensor<2x3xf32>) -> (tensor<1x3xf32>, tensor<1x3xf32>)
// CHECK-NEXT: abut.split %[[A]] axis = 1 sizes = [1, 2] :
// CHECK-NEXT: abut.split %[[A]] axis = -1 sizes = [%[[N]], 0, %[[M]]] :
func.func @split(%a: tensor<2x3xf32>, %m: index, %n: index) {
  %0:2 = abut.split %a : (tensor<2x3xf32>) -> (tensor<1x3xf32>, tensor<1x3xf32>)
  %1:2 = abut.split %a axis = 1 sizes = [1, 2] : (tensor<2x3xf32>) -> (tensor<2x1xf32>, tensor<2x2xf32>)
  %2:3 = abut.split %a axis = -1 sizes = [%n, 0, %m] : (tensor<2x3xf32>, index, index) -> (tensor<2x?xf32>, tensor<2x0xf32>, tensor<2x?xf32>)
  return
}

// CHECK-LABEL: @shape_forms(
// CHECK-SAME: %[[N:[a-z0-9_]+]]: index, %[[V:[a-z0-9_]+]]: f32, %[[K:[a-z0-9_]+]]: i64
// CHECK-NEXT: abut.zeros : () -> tensor<f32>
// CHECK-NEXT: abut.ones %[[N]] : (index) -> tensor<?x2xui8>
// CHECK-NEXT: abut.full %[[N]] value = %[[V]] : (index, f32) -> tensor<?xf32>
// CHECK-NEXT: abut.empty : () -> tensor<0xf32>
// CHECK-NEXT: abut.random_normal key = %[[K]] mean = -1.5 scale = 1.0e-30 :
// CHECK-NEXT: abut.random_uniform %[[N]] key = %[[K]] low = 0.1 high = 0.30000000000000004 :
func.func @shape_forms(%n: index, %v: f32, %k: i64) {
  %0 = abut.zeros : () -> tensor<f32>
  %1 = abut.ones %n : (index) -> tensor<?x2xui8>
  %2 = abut.full %n value = %v : (index, f32) -> tensor<?xf32>
  %3 = abut.empty : () -> tensor<0xf32>
  %4 = abut.random_normal key = %k mean = -1.5 scale = 1.0e-30 : (i64) -> tensor<2xf32>
  %5 = abut.random_uniform %n key = %k low = 0.1 high = 0.30000000000000004 : (index, i64) -> tensor<?xf32>
  return
}

// CHECK-LABEL: @like_ops(
// CHECK-SAME: %[[X:[a-z0-9_]+]]: tensor<?xf32>, %[[S:[a-z0-9_]+]]: tensor<2x!onnx.string>, %[[V:[a-z0-9_]+]]: f32, %[[K:[a-z0-9_]+]]: i64
// CHECK-NEXT: abut.zeros_like %[[X]] :
// CHECK-NEXT: abut.ones_like %[[S]] dtype = complex<f32> : (tensor<2x!onnx.string>)
// CHECK-NEXT: abut.full_like %[[X]] value = %[[V]] :
// CHECK-NEXT: abut.empty_like %[[X]] dtype = i1 :
// CHECK-NEXT: abut.random_normal_like %[[X]] key = %[[K]] mean = 0.0 scale = 1.0 :
// CHECK-NEXT: abut.random_uniform_like %[[X]] key = %[[K]] low = 0.0 high = 1.0 dtype = bf16 :
func.func @like_ops(%x: tensor<?xf32>, %s: tensor<2x!onnx.string>, %v: f32, %k: i64) {
  %0 = abut.zeros_like %x : (tensor<?xf32>) -> tensor<?xf32>
  %1 = abut.ones_like %s dtype = complex<f32> : (tensor<2x!onnx.string>) -> tensor<2xcomplex<f32>>
  %2 = abut.full_like %x value = %v : (tensor<?xf32>, f32) -> tensor<?xf32>
  %3 = abut.empty_like %x dtype = i1 : (tensor<?xf32>) -> tensor<3xi1>
  %4 = abut.random_normal_like %x key = %k : (tensor<?xf32>, i64) -> tensor<?xf32>
  %5 = abut.random_uniform_like %x key = %k dtype = bf16 : (tensor<?xf32>, i64) -> tensor<?xbf16>
  return
}

// CHECK-LABEL: @check(
// CHECK-NEXT: abut.check %{{.*}}, %{{.*}} message = "size {} is \22odd\22" : (i1, index) -> ()
func.func @check(%holds: i1, %n: index) {
  abut.check %holds, %n message = "size {} is \"odd\"" : (i1, index) -> ()
  return
}
