// LLVM moves bf16 scalars through f32 and back, by a call that the bindings have no library for.
// A NaN keeps its payload, and becomes quiet only if that would otherwise be lost.
llvm.func weak @__truncsfbf2(%value: f32) -> bf16 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %shift = arith.constant 16 : i32
  %below_half = arith.constant 0x7FFF : i32
  %low_mask = arith.constant 0xFFFF : i32
  %quiet_bit = arith.constant 0x400000 : i32
  %bits = arith.bitcast %value : f32 to i32
  %high = arith.shrui %bits, %shift : i32
  %odd = arith.andi %high, %one : i32
  %bias = arith.addi %below_half, %odd : i32
  %rounded = arith.addi %bits, %bias : i32
  %quiet = arith.ori %bits, %quiet_bit : i32
  %is_nan = arith.cmpf uno, %value, %value : f32
  %inexact = arith.select %is_nan, %quiet, %rounded : i32
  %low = arith.andi %bits, %low_mask : i32
  %is_exact = arith.cmpi eq, %low, %zero : i32
  %chosen = arith.select %is_exact, %bits, %inexact : i32
  %shifted = arith.shrui %chosen, %shift : i32
  %narrow = arith.trunci %shifted : i32 to i16
  %result = arith.bitcast %narrow : i16 to bf16
  llvm.return %result : bf16
}
