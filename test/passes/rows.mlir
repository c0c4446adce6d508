// RUN: abut-opt %s -p 'abut-rows-at-a-time{rows=4}' --split-input-file | filecheck %s
// RUN: abut-opt %s -p 'abut-rows-at-a-time{rows=4}' --abut-check-buffers --split-input-file 2>&1 \
// RUN:   | filecheck %s --check-prefix=PROOF
// RUN: abut-opt %s -p abut-rows-at-a-time --split-input-file | filecheck %s --check-prefix=SMALL

// SMALL-LABEL: @two_windows
// SMALL-NOT: scf.for
// SMALL-LABEL: @dynamic_height

// Four rows of the result take six of the first layer, and those take eight of the input.
// CHECK-LABEL: @two_windows
// CHECK-SAME: (%[[X:.*]]: tensor<16x5xf32>, %[[W:.*]]: tensor<3x1xf32>)
// CHECK: %[[LOOP:.*]] = scf.for {{.*}} iter_args(%[[WHOLE:.*]] = %{{.*}}) -> (tensor<12x5xf32>)
// CHECK: %[[ROWS:.*]] = tensor.extract_slice %[[X]][%[[AT:.*]], 0] [8, 5]
// CHECK: %[[A:.*]] = linalg.conv_2d ins(%[[ROWS]], %[[W]] : {{.*}} -> tensor<6x5xf32>
// CHECK: %[[B:.*]] = linalg.conv_2d ins(%[[A]], %[[W]] : {{.*}} -> tensor<4x5xf32>
// CHECK: tensor.insert_slice %[[B]] into %[[WHOLE]][%[[AT]], 0] [4, 5]
// CHECK-NOT: linalg.conv_2d
// CHECK: return %[[LOOP]]
// PROOF: @two_windows
func.func @two_windows(%x: tensor<16x5xf32>, %w: tensor<3x1xf32>) -> tensor<12x5xf32> {
  %first = abut.zeros : () -> tensor<14x5xf32>
  %a = linalg.conv_2d ins(%x, %w : tensor<16x5xf32>, tensor<3x1xf32>)
      outs(%first : tensor<14x5xf32>) -> tensor<14x5xf32>
  %second = abut.zeros : () -> tensor<12x5xf32>
  %b = linalg.conv_2d ins(%a, %w : tensor<14x5xf32>, tensor<3x1xf32>)
      outs(%second : tensor<12x5xf32>) -> tensor<12x5xf32>
  return %b : tensor<12x5xf32>
}

// -----

// CHECK-LABEL: @dynamic_height
// CHECK-SAME: (%[[X:.*]]: tensor<?x5xf32>,
// CHECK-NOT: tensor.pad
// CHECK: scf.for
// CHECK: %[[ROWS:.*]] = tensor.extract_slice %[[X]]
// CHECK: tensor.pad %[[ROWS]] low[1, 0] high[1, 0]
// CHECK: linalg.conv_2d
// CHECK: scf.yield
// PROOF: @dynamic_height
func.func @dynamic_height(%x: tensor<?x5xf32>, %w: tensor<3x1xf32>) -> tensor<?x5xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[1, 0] high[1, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<?x5xf32> to tensor<?x5xf32>
  %c0 = arith.constant 0 : index
  %height = tensor.dim %x, %c0 : tensor<?x5xf32>
  %blank = tensor.empty(%height) : tensor<?x5xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%blank : tensor<?x5xf32>) -> tensor<?x5xf32>
  %r = linalg.conv_2d ins(%padded, %w : tensor<?x5xf32>, tensor<3x1xf32>)
      outs(%zeros : tensor<?x5xf32>) -> tensor<?x5xf32>
  return %r : tensor<?x5xf32>
}

// -----

// CHECK-LABEL: @result_that_is_needed_whole_ends_a_chain
// CHECK: %[[A:.*]] = scf.for
// CHECK: %[[B:.*]] = scf.for
// CHECK: tensor.extract_slice %[[A]]
// CHECK: return %[[A]], %[[B]]
// PROOF: @result_that_is_needed_whole_ends_a_chain
func.func @result_that_is_needed_whole_ends_a_chain(%x: tensor<16x5xf32>, %w: tensor<3x1xf32>)
    -> (tensor<14x5xf32>, tensor<12x5xf32>) {
  %first = abut.zeros : () -> tensor<14x5xf32>
  %a = linalg.conv_2d ins(%x, %w : tensor<16x5xf32>, tensor<3x1xf32>)
      outs(%first : tensor<14x5xf32>) -> tensor<14x5xf32>
  %second = abut.zeros : () -> tensor<12x5xf32>
  %b = linalg.conv_2d ins(%a, %w : tensor<14x5xf32>, tensor<3x1xf32>)
      outs(%second : tensor<12x5xf32>) -> tensor<12x5xf32>
  return %a, %b : tensor<14x5xf32>, tensor<12x5xf32>
}
