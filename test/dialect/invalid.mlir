// RUN: abut-opt %s --verify-diagnostics

// expected-note @below {{operand 1 is defined here}}
// expected-note @below {{operand 1 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 2 is defined here}}
func.func @concat(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>, %ints: tensor<2x3xi32>, %vector: tensor<3xf32>, %scalar: tensor<f32>, %any: tensor<*xf32>, %open: tensor<?x3xf32>) {
  // expected-error @+1 {{needs at least one operand (concat C1)}}
  %0 = abut.concat : () -> tensor<2xf32>
  // expected-error @+1 {{operand 1 has element type i32, but operand 0 has f32 (concat C2)}}
  %1 = abut.concat %a, %ints : (tensor<2x3xf32>, tensor<2x3xi32>) -> tensor<4x3xf32>
  // expected-error @+1 {{the element types differ (concat C2)}}
  %2 = abut.concat %a : (tensor<2x3xf32>) -> tensor<2x3xi32>
  // expected-error @+1 {{operand 1 has rank 1, but operand 0 has rank 2 (concat C3)}}
  %3 = abut.concat %a, %vector : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<3x3xf32>
  // expected-error @+1 {{operand 0 has rank 0, but the rank must be at least 1 (concat C3)}}
  %4 = abut.concat %scalar : (tensor<f32>) -> tensor<1xf32>
  // expected-error @+1 {{must be a ranked tensor without an encoding (concat C3)}}
  %5 = abut.concat %any : (tensor<*xf32>) -> tensor<1xf32>
  // expected-error @+1 {{the ranks differ (concat C3)}}
  %6 = abut.concat %a : (tensor<2x3xf32>) -> tensor<6xf32>
  // expected-error @+1 {{axis 2 is outside [-2, 2) for rank 2 (concat C4)}}
  %7 = abut.concat %a axis = 2 : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{axis -3 is outside [-2, 2) for rank 2 (concat C4)}}
  %8 = abut.concat %a axis = -3 : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{operand 2 has size 4 in dimension 0, but operand 1 has 2; only axis 1 may differ (concat C5)}}
  %9 = abut.concat %open, %a, %b axis = 1 : (tensor<?x3xf32>, tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x11xf32>
  // expected-error @+1 {{dimension 0 is 4, not 5 (concat C6)}}
  %10 = abut.concat %a, %a : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<5x3xf32>
  // expected-error @+1 {{result has size 1 on axis 0, but the operands sum to at least 2 (concat C7)}}
  %11 = abut.concat %open, %a : (tensor<?x3xf32>, tensor<2x3xf32>) -> tensor<1x3xf32>
  // expected-error @+1 {{dimension 1 is 3, not 4 (concat C7)}}
  %12 = abut.concat %open, %a : (tensor<?x3xf32>, tensor<2x3xf32>) -> tensor<?x4xf32>
  return
}

// expected-note @below {{operand 1 is defined here}}
func.func @zero_extents_obey_c5(%none: tensor<0x4xf32>, %a: tensor<2x3xf32>) {
  // expected-error @+1 {{operand 1 has size 3 in dimension 1, but operand 0 has 4}}
  %0 = abut.concat %none, %a : (tensor<0x4xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
func.func @split(%a: tensor<5x3xf32>, %open: tensor<?x?xf32>, %n: index) {
  // expected-error @+1 {{axis 2 is outside [-2, 2) for rank 2 (split S1)}}
  %0 = abut.split %a axis = 2 : (tensor<5x3xf32>) -> tensor<5x3xf32>
  // expected-error @+1 {{dimension 1 is 3, not 4 (split S1)}}
  %1 = abut.split %a : (tensor<5x3xf32>) -> tensor<5x4xf32>
  // expected-error @+1 {{results have sizes [3, 4] in dimension 1, but must agree (split S1)}}
  %2:2 = abut.split %open : (tensor<?x?xf32>) -> (tensor<?x3xf32>, tensor<?x4xf32>)
  // expected-error @+1 {{has 1 size operands, but `sizes` asks for 0 (split S2)}}
  %3 = abut.split %a, %n : (tensor<5x3xf32>, index) -> tensor<5x3xf32>
  // expected-error @+1 {{has 2 sizes, but 1 results (split S3)}}
  %4 = abut.split %a sizes = [2, 3] : (tensor<5x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{has 0 results, but needs at least one (split S3)}}
  abut.split %a : (tensor<5x3xf32>) -> ()
  // expected-error @+1 {{size 1 is -1, but sizes must not be negative (split S4)}}
  %6:2 = abut.split %a sizes = [6, -1] : (tensor<5x3xf32>) -> (tensor<6x3xf32>, tensor<?x3xf32>)
  // expected-error @+1 {{sizes sum to 4, but axis 0 has size 5 (split S4)}}
  %7:2 = abut.split %a sizes = [2, 2] : (tensor<5x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>)
  // expected-error @+1 {{sizes sum to at least 6, but axis 0 has size 5 (split S4)}}
  %8:2 = abut.split %a sizes = [6, %n] : (tensor<5x3xf32>, index) -> (tensor<6x3xf32>, tensor<?x3xf32>)
  // expected-error @+1 {{sizes sum to 4294967301}}
  %9:2 = abut.split %a sizes = [4294967296, 5] : (tensor<5x3xf32>) -> (tensor<?x3xf32>, tensor<5x3xf32>)
  // expected-error @+1 {{cannot cut size 5 of axis 0 into 2 equal parts (split S5)}}
  %10:2 = abut.split %a : (tensor<5x3xf32>) -> (tensor<?x3xf32>, tensor<?x3xf32>)
  // expected-error @+1 {{results have sizes [1, 2] in dimension 0, but must agree (split S5)}}
  %11:2 = abut.split %open : (tensor<?x?xf32>) -> (tensor<1x?xf32>, tensor<2x?xf32>)
  return
}

// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 0 is defined here}}
// expected-note @below {{operand 1 is defined here}}
// expected-note @below {{operand 0 is defined here}}
func.func @like(%a: tensor<2xf32>, %ints: tensor<2xi32>, %strings: tensor<2x!onnx.string>, %v: f64, %key: i64) {
  // expected-error @+1 {{dimension 0 is 2, not 3 (like L1)}}
  %0 = abut.zeros_like %a : (tensor<2xf32>) -> tensor<3xf32>
  // expected-error @+1 {{model is f64, but must be a ranked tensor without an encoding (like L1)}}
  %1 = abut.zeros_like %v : (f64) -> tensor<3xf32>
  // expected-error @+1 {{has 0 models, but needs one (like L1)}}
  %2 = abut.zeros_like : () -> tensor<3xf32>
  // expected-error @+1 {{the element types differ (like L2)}}
  %3 = abut.ones_like %a : (tensor<2xf32>) -> tensor<2xi32>
  // expected-error @+1 {{but dtype is i8 (like L2)}}
  %4 = abut.ones dtype = i8 : () -> tensor<2xf32>
  // expected-error @+1 {{has 0 extents, but tensor<?xf32> needs 1 (like L3)}}
  %5 = abut.empty : () -> tensor<?xf32>
  // expected-error @+1 {{extent 0 is i64, but must be an index (like L3)}}
  %6 = abut.empty %key : (i64) -> tensor<?xf32>
  // expected-error @+1 {{inherits element type !onnx.string, but supports only i1,}}
  %7 = abut.zeros_like %strings : (tensor<2x!onnx.string>) -> tensor<2x!onnx.string>
  // expected-error @+1 {{inherits element type i32, but supports only f16, bf16, f32, f64 (like L4)}}
  %8 = abut.random_normal_like %ints key = %key : (tensor<2xi32>, i64) -> tensor<2xi32>
  // expected-error @+1 {{has element type i32, but supports only f16, bf16, f32, f64 (like L4)}}
  %9 = abut.random_uniform key = %key : (i64) -> tensor<2xi32>
  // expected-error @+1 {{value is f64, but the result's element type is f32 (like L5)}}
  %10 = abut.full_like %a value = %v : (tensor<2xf32>, f64) -> tensor<2xf32>
  // expected-error @+1 {{key is f64, but must be i64 (like L7)}}
  %11 = abut.random_normal key = %v : (f64) -> tensor<2xf32>
  // expected-error @+1 {{scale is -1.0, but must not be negative (like L8)}}
  %12 = abut.random_normal key = %key scale = -1.0 : (i64) -> tensor<2xf32>
  // expected-error @+1 {{range [1.0, 1.0) holds no f32 value (like L8)}}
  %13 = abut.random_uniform key = %key low = 1.0 : (i64) -> tensor<2xf32>
  // expected-error @+1 {{holds no f16 value (like L8)}}
  %14 = abut.random_uniform key = %key low = 1.0001 high = 1.0002 : (i64) -> tensor<2xf16>
  return
}
