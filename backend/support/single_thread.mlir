// These replace the thread pool and the clock in an object for one thread.

llvm.func internal @abut_parallel(%kernel: !llvm.ptr, %inputs: !llvm.ptr, %tasks: i64, %threads: i64) {
  %zero = arith.constant 0 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.call %kernel(%inputs, %zero, %tasks, %null) : !llvm.ptr, (!llvm.ptr, i64, i64, !llvm.ptr) -> i64
  llvm.return
}

// Only Python asks for a profile.
llvm.func internal @abut_record_time(%trace: !llvm.ptr) {
  llvm.return
}
