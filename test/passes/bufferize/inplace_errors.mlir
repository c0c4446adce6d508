// RUN: abut-opt %s --abut-to-buffers --split-input-file --verify-diagnostics

!t = tensor<3xf32>
func.func @repeated(%x: !t) -> tensor<6xf32> {
  %a = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  // expected-error @+2 {{inplace must copy operand 1: it already has a place}}
  // expected-note @+1 {{this use takes it}}
  %r = abut.concat inplace %a, %a : (!t, !t) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// -----

!t = tensor<3xf32>
func.func @in_two_concats(%x: !t, %y: !t) -> (tensor<6xf32>, tensor<6xf32>) {
  %a = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  // expected-note @below {{this use takes it}}
  %r = abut.concat inplace %a, %x : (!t, !t) -> tensor<6xf32>
  // expected-error @below {{inplace must copy operand 0: it already has a place}}
  %s = abut.concat inplace %a, %y : (!t, !t) -> tensor<6xf32>
  return %r, %s : tensor<6xf32>, tensor<6xf32>
}

// -----

!t = tensor<3xf32>
func.func @constant(%x: !t) -> tensor<6xf32> {
  // expected-note @below {{the constant is defined here}}
  %c = arith.constant dense<[1.0, 2.0, 3.0]> : !t
  // expected-error @below {{inplace must copy operand 1: it is a constant}}
  %r = abut.concat inplace %x, %c : (!t, !t) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// -----

!t = tensor<3xf32>
func.func @permuted_parts(%x: tensor<6xf32>) -> tensor<6xf32> {
  // expected-note @below {{it is cut from that tensor here}}
  %p:2 = abut.split %x : (tensor<6xf32>) -> (!t, !t)
  // expected-error @below {{inplace must copy operand 0: it is a part of a tensor}}
  %r = abut.concat inplace %p#1, %p#0 : (!t, !t) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// -----

!t = tensor<3xi64>
func.func @size_depends_on_an_operand(%x: !t) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %a = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  // expected-note @below {{a size becomes known only here}}
  %n = tensor.extract %a[%c0] : !t
  %size = arith.index_cast %n : i64 to index
  %b = tensor.empty(%size) : tensor<?xi64>
  // expected-error @below {{inplace must copy operand 0: it is computed before the size}}
  %r = abut.concat inplace %a, %b : (!t, tensor<?xi64>) -> tensor<?xi64>
  return %r : tensor<?xi64>
}

// -----

!t = tensor<6xf32>
func.func @reshape_that_is_no_view(%x: !t, %y: tensor<2x3xf32>) -> tensor<2x6xf32> {
  %a = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  // expected-note @below {{it is reshaped here}}
  %b = tensor.expand_shape %a [[0, 1]] output_shape [2, 3] : !t into tensor<2x3xf32>
  // expected-error @below {{inplace must copy operand 0: it is a reshape of dimensions}}
  %r = abut.concat inplace %b, %y axis = 1 : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x6xf32>
  return %r : tensor<2x6xf32>
}

// -----

!t = tensor<3xf32>
func.func @from_outside_a_branch(%x: !t, %y: tensor<6xf32>, %condition: i1) -> tensor<6xf32> {
  // expected-note @below {{it is defined here}}
  %a = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %r = scf.if %condition -> tensor<6xf32> {
    %b = linalg.mul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
    // expected-error @below {{inplace must copy operand 0: it is defined outside this loop or branch}}
    %c = abut.concat inplace %a, %b : (!t, !t) -> tensor<6xf32>
    scf.yield %c : tensor<6xf32>
  } else {
    scf.yield %y : tensor<6xf32>
  }
  return %r : tensor<6xf32>
}
