// What every compiled program carries: failure reports, and a heap that a failure cannot leak.

llvm.func @abut_check(!llvm.ptr, i1, i64, i64, i64, i64, i64)
llvm.func @posix_memalign(!llvm.ptr, i64, i64) -> i32
llvm.func @free(!llvm.ptr)

// Records the first failure, of whichever thread.
llvm.func internal @abut_fail(%frame: !llvm.ptr, %number: i64, %a: i64, %b: i64, %c: i64, %d: i64)
    attributes {no_inline, passthrough = ["cold"]} {
  %none = arith.constant 0 : i64
  %swap = llvm.cmpxchg %frame, %none, %number monotonic monotonic : !llvm.ptr, i64
  %is_first = llvm.extractvalue %swap[1] : !llvm.struct<(i64, i1)>
  scf.if %is_first {
    %values = vector.from_elements %a, %b, %c, %d : vector<4xi64>
    %place = llvm.getelementptr %frame[1] : (!llvm.ptr) -> !llvm.ptr, i64
    llvm.store %values, %place {alignment = 8} : vector<4xi64>, !llvm.ptr
  }
  llvm.return
}

// A block starts with a cache line that holds the next block, and the link that points to itself.
llvm.func internal @abut_allocate(%list: !llvm.ptr, %bytes: i64) -> !llvm.ptr {
  %one = arith.constant 1 : i64
  %header = arith.constant 64 : i64
  %success = arith.constant 0 : i32
  %null = llvm.mlir.zero : !llvm.ptr
  %cell = llvm.alloca %one x !llvm.ptr : (i64) -> !llvm.ptr
  %size = arith.addi %bytes, %header : i64
  %error = llvm.call @posix_memalign(%cell, %header, %size) : (!llvm.ptr, i64, i64) -> i32
  %allocated = arith.cmpi eq, %error, %success : i32
  %data = scf.if %allocated -> !llvm.ptr {
    %block = llvm.load %cell : !llvm.ptr -> !llvm.ptr
    %next = llvm.load %list : !llvm.ptr -> !llvm.ptr
    llvm.call @abut_link(%block, %next) : (!llvm.ptr, !llvm.ptr) -> ()
    llvm.call @abut_link(%list, %block) : (!llvm.ptr, !llvm.ptr) -> ()
    %start = llvm.getelementptr %block[64] : (!llvm.ptr) -> !llvm.ptr, i8
    scf.yield %start : !llvm.ptr
  } else {
    scf.yield %null : !llvm.ptr
  }
  llvm.return %data : !llvm.ptr
}

llvm.func internal @abut_link(%link: !llvm.ptr, %block: !llvm.ptr) {
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.store %block, %link : !llvm.ptr, !llvm.ptr
  %exists = llvm.icmp "ne" %block, %null : !llvm.ptr
  scf.if %exists {
    %back = llvm.getelementptr %block[1] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
    llvm.store %link, %back : !llvm.ptr, !llvm.ptr
  }
  llvm.return
}

llvm.func internal @abut_free(%data: !llvm.ptr) {
  %block = llvm.getelementptr %data[-64] : (!llvm.ptr) -> !llvm.ptr, i8
  %back = llvm.getelementptr %block[1] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
  %next = llvm.load %block : !llvm.ptr -> !llvm.ptr
  %link = llvm.load %back : !llvm.ptr -> !llvm.ptr
  llvm.call @abut_link(%link, %next) : (!llvm.ptr, !llvm.ptr) -> ()
  llvm.call @free(%block) : (!llvm.ptr) -> ()
  llvm.return
}

llvm.func @abut_release(%frame: !llvm.ptr) {
  %null = llvm.mlir.zero : !llvm.ptr
  %list = llvm.getelementptr %frame[$heap] : (!llvm.ptr) -> !llvm.ptr, i64
  scf.while : () -> () {
    %block = llvm.load %list : !llvm.ptr -> !llvm.ptr
    %exists = llvm.icmp "ne" %block, %null : !llvm.ptr
    scf.condition(%exists)
  } do {
    %block = llvm.load %list : !llvm.ptr -> !llvm.ptr
    %data = llvm.getelementptr %block[64] : (!llvm.ptr) -> !llvm.ptr, i8
    llvm.call @abut_free(%data) : (!llvm.ptr) -> ()
    scf.yield
  }
  llvm.return
}
