// What every compiled program calls: failure reports, a heap that a failure cannot leak, and launches.

llvm.func @posix_memalign(!llvm.ptr, i64, i64) -> i32
llvm.func @free(!llvm.ptr)
llvm.func @timespec_get(!llvm.ptr, i32) -> i32

// Records the first failure, of whichever thread.
llvm.func @abut_fail(%frame: !llvm.ptr, %number: i64, %a: i64, %b: i64, %c: i64, %d: i64)
    attributes {no_inline} {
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

// A block starts with a cache line that holds the next block of its list, the link that points to
// the block itself, and its size. A block that a state keeps is in no list.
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

llvm.func internal @abut_push(%list: !llvm.ptr, %block: !llvm.ptr) {
  %next = llvm.load %list : !llvm.ptr -> !llvm.ptr
  llvm.call @abut_link(%block, %next) : (!llvm.ptr, !llvm.ptr) -> ()
  llvm.call @abut_link(%list, %block) : (!llvm.ptr, !llvm.ptr) -> ()
  llvm.return
}

llvm.func internal @abut_unlink(%block: !llvm.ptr) {
  %back = llvm.getelementptr %block[1] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
  %next = llvm.load %block : !llvm.ptr -> !llvm.ptr
  %link = llvm.load %back : !llvm.ptr -> !llvm.ptr
  llvm.call @abut_link(%link, %next) : (!llvm.ptr, !llvm.ptr) -> ()
  llvm.return
}

// Frees the idle blocks whose size is at least `low` and below `high`.
llvm.func internal @abut_trim(%frame: !llvm.ptr, %low: i64, %high: i64) {
  %null = llvm.mlir.zero : !llvm.ptr
  %idle = llvm.getelementptr %frame[$idle] : (!llvm.ptr) -> !llvm.ptr, i64
  %first = llvm.load %idle : !llvm.ptr -> !llvm.ptr
  scf.while (%block = %first) : (!llvm.ptr) -> !llvm.ptr {
    %exists = llvm.icmp "ne" %block, %null : !llvm.ptr
    scf.condition(%exists) %block : !llvm.ptr
  } do {
  ^visit(%block: !llvm.ptr):
    %next = llvm.load %block : !llvm.ptr -> !llvm.ptr
    %place = llvm.getelementptr %block[2] : (!llvm.ptr) -> !llvm.ptr, i64
    %size = llvm.load %place : !llvm.ptr -> i64
    %is_above = arith.cmpi uge, %size, %low : i64
    %is_below = arith.cmpi ult, %size, %high : i64
    %goes = arith.andi %is_above, %is_below : i1
    scf.if %goes {
      llvm.call @abut_unlink(%block) : (!llvm.ptr) -> ()
      llvm.call @free(%block) : (!llvm.ptr) -> ()
    }
    scf.yield %next : !llvm.ptr
  }
  llvm.return
}

// The address of a block, or 0. Sizes are rounded up to a power of two, or one and a half times one,
// and an idle block of that size is used again. So a warm call, or a loop, seldom asks the system.
llvm.func @abut_allocate(%frame: !llvm.ptr, %bytes: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %header = arith.constant 64 : i64
  %bits = arith.constant 62 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %cell = llvm.alloca %one x !llvm.ptr : (i64) -> !llvm.ptr
  %needed = arith.addi %bytes, %header : i64
  %leading = math.ctlz %needed : i64
  %low_bits = arith.subi %bits, %leading : i64
  %unit = arith.shli %one, %low_bits : i64
  %units = arith.ceildivui %needed, %unit : i64
  %size = arith.muli %units, %unit : i64
  %idle = llvm.getelementptr %frame[$idle] : (!llvm.ptr) -> !llvm.ptr, i64
  cf.br ^search(%idle : !llvm.ptr)
^search(%link: !llvm.ptr):
  %candidate = llvm.load %link : !llvm.ptr -> !llvm.ptr
  %is_last = llvm.icmp "eq" %candidate, %null : !llvm.ptr
  cf.cond_br %is_last, ^ask, ^compare
^compare:
  %own_place = llvm.getelementptr %candidate[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %own = llvm.load %own_place : !llvm.ptr -> i64
  %fits = arith.cmpi eq, %own, %size : i64
  cf.cond_br %fits, ^reuse, ^search(%candidate : !llvm.ptr)
^reuse:
  llvm.call @abut_unlink(%candidate) : (!llvm.ptr) -> ()
  cf.br ^take(%candidate : !llvm.ptr)
^ask:
  // Blocks a little smaller are likely to have been outgrown.
  %half = arith.shrui %size, %one : i64
  llvm.call @abut_trim(%frame, %half, %size) : (!llvm.ptr, i64, i64) -> ()
  %success = arith.constant 0 : i32
  %error = llvm.call @posix_memalign(%cell, %header, %size) : (!llvm.ptr, i64, i64) -> i32
  %is_granted = arith.cmpi eq, %error, %success : i32
  %fresh = llvm.load %cell : !llvm.ptr -> !llvm.ptr
  cf.cond_br %is_granted, ^take(%fresh : !llvm.ptr), ^refused
^refused:
  llvm.return %zero : i64
^take(%block: !llvm.ptr):
  %size_place = llvm.getelementptr %block[2] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %size, %size_place : i64, !llvm.ptr
  %heap = llvm.getelementptr %frame[$heap] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.call @abut_push(%heap, %block) : (!llvm.ptr, !llvm.ptr) -> ()
  %start = llvm.ptrtoint %block : !llvm.ptr to i64
  %address = arith.addi %start, %header : i64
  llvm.return %address : i64
}

llvm.func @abut_free(%frame: !llvm.ptr, %address: i64) {
  %data = llvm.inttoptr %address : i64 to !llvm.ptr
  %block = llvm.getelementptr %data[-64] : (!llvm.ptr) -> !llvm.ptr, i8
  %idle = llvm.getelementptr %frame[$idle] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.call @abut_unlink(%block) : (!llvm.ptr) -> ()
  llvm.call @abut_push(%idle, %block) : (!llvm.ptr, !llvm.ptr) -> ()
  llvm.return
}

// Lets a block that is in use outlast the call.
llvm.func internal @abut_keep(%address: i64) {
  %data = llvm.inttoptr %address : i64 to !llvm.ptr
  %block = llvm.getelementptr %data[-64] : (!llvm.ptr) -> !llvm.ptr, i8
  llvm.call @abut_unlink(%block) : (!llvm.ptr) -> ()
  llvm.return
}

// Gives up a block that was kept: for the next allocation if it has at most `most` bytes, and else
// to the system.
llvm.func internal @abut_drop(%frame: !llvm.ptr, %address: i64, %most: i64) {
  %data = llvm.inttoptr %address : i64 to !llvm.ptr
  %block = llvm.getelementptr %data[-64] : (!llvm.ptr) -> !llvm.ptr, i8
  %place = llvm.getelementptr %block[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %size = llvm.load %place : !llvm.ptr -> i64
  %is_small = arith.cmpi ule, %size, %most : i64
  scf.if %is_small {
    %idle = llvm.getelementptr %frame[$idle] : (!llvm.ptr) -> !llvm.ptr, i64
    llvm.call @abut_push(%idle, %block) : (!llvm.ptr, !llvm.ptr) -> ()
  } else {
    llvm.call @free(%block) : (!llvm.ptr) -> ()
  }
  llvm.return
}

// Ends a call: the blocks that are still in use become idle.
llvm.func @abut_release(%frame: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %header = arith.constant 64 : i64
  %heap = llvm.getelementptr %frame[$heap] : (!llvm.ptr) -> !llvm.ptr, i64
  scf.while : () -> i64 {
    %block = llvm.load %heap : !llvm.ptr -> i64
    %exists = arith.cmpi ne, %block, %zero : i64
    scf.condition(%exists) %block : i64
  } do {
  ^visit(%block: i64):
    %address = arith.addi %block, %header : i64
    llvm.call @abut_free(%frame, %address) : (!llvm.ptr, i64) -> ()
    scf.yield
  }
  llvm.return
}

// Gives a frame's memory back to the system, but for that of its states.
llvm.func @abut_close(%frame: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %most = arith.constant -1 : i64
  llvm.call @abut_release(%frame) : (!llvm.ptr) -> ()
  llvm.call @abut_trim(%frame, %zero, %most) : (!llvm.ptr, i64, i64) -> ()
  llvm.return
}

// A word of the frame plus a constant, as a row of the table of launches gives them.
llvm.func internal @abut_input(%frame: !llvm.ptr, %row: !llvm.ptr, %number: i64) -> i64 {
  %entry = llvm.getelementptr %row[%number] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.struct<(i64, i64)>
  %pair = llvm.load %entry : !llvm.ptr -> !llvm.struct<(i64, i64)>
  %word = llvm.extractvalue %pair[0] : !llvm.struct<(i64, i64)>
  %constant = llvm.extractvalue %pair[1] : !llvm.struct<(i64, i64)>
  %place = llvm.getelementptr %frame[%word] : (!llvm.ptr, i64) -> !llvm.ptr, i64
  %base = llvm.load %place : !llvm.ptr -> i64
  %value = arith.addi %base, %constant : i64
  llvm.return %value : i64
}

// Appends a word to the trace. Past its capacity it only counts.
llvm.func internal @abut_record(%trace: !llvm.ptr, %word: i64) {
  %one = arith.constant 1 : i64
  %used_place = llvm.getelementptr %trace[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %capacity = llvm.load %trace : !llvm.ptr -> i64
  %used = llvm.load %used_place : !llvm.ptr -> i64
  %has_room = arith.cmpi slt, %used, %capacity : i64
  scf.if %has_room {
    %place = llvm.getelementptr %trace[%used] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %word, %place : i64, !llvm.ptr
  }
  %more = arith.addi %used, %one : i64
  llvm.store %more, %used_place : i64, !llvm.ptr
  llvm.return
}

llvm.func internal @abut_record_time(%trace: !llvm.ptr) {
  %two = arith.constant 2 : i64
  %utc = arith.constant 1 : i32
  %billion = arith.constant 1000000000 : i64
  %time = llvm.alloca %two x i64 : (i64) -> !llvm.ptr
  llvm.call @timespec_get(%time, %utc) : (!llvm.ptr, i32) -> i32
  %pair = llvm.load %time : !llvm.ptr -> !llvm.struct<(i64, i64)>
  %seconds = llvm.extractvalue %pair[0] : !llvm.struct<(i64, i64)>
  %rest = llvm.extractvalue %pair[1] : !llvm.struct<(i64, i64)>
  %whole = arith.muli %seconds, %billion : i64
  %nanoseconds = arith.addi %whole, %rest : i64
  llvm.call @abut_record(%trace, %nanoseconds) : (!llvm.ptr, i64) -> ()
  llvm.return
}

// Runs a kernel on the inputs that a row names. A record of it is its site, inputs, start and end.
llvm.func @abut_launch(%frame: !llvm.ptr, %row: !llvm.ptr, %kernel: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %all = arith.constant -1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %gate = llvm.call @abut_input(%frame, %row, %one) : (!llvm.ptr, !llvm.ptr, i64) -> i64
  %is_open = arith.cmpi sgt, %gate, %zero : i64
  cf.cond_br %is_open, ^gather, ^done
^gather:
  %count_place = llvm.getelementptr %row[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %count = llvm.load %count_place : !llvm.ptr -> i64
  %words = arith.addi %count, %one : i64
  %inputs = llvm.alloca %words x i64 {alignment = 64} : (i64) -> !llvm.ptr
  llvm.store %frame, %inputs : !llvm.ptr, !llvm.ptr
  scf.for %i = %one to %words step %one : i64 {
    %number = arith.addi %i, %one : i64
    %value = llvm.call @abut_input(%frame, %row, %number) : (!llvm.ptr, !llvm.ptr, i64) -> i64
    %place = llvm.getelementptr %inputs[%i] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %value, %place : i64, !llvm.ptr
  }
  %trace_place = llvm.getelementptr %frame[$trace] : (!llvm.ptr) -> !llvm.ptr, i64
  %trace = llvm.load %trace_place : !llvm.ptr -> !llvm.ptr
  %is_traced = llvm.icmp "ne" %trace, %null : !llvm.ptr
  scf.if %is_traced {
    %site = llvm.load %row : !llvm.ptr -> i64
    llvm.call @abut_record(%trace, %site) : (!llvm.ptr, i64) -> ()
    scf.for %i = %one to %words step %one : i64 {
      %place = llvm.getelementptr %inputs[%i] : (!llvm.ptr, i64) -> !llvm.ptr, i64
      %value = llvm.load %place : !llvm.ptr -> i64
      llvm.call @abut_record(%trace, %value) : (!llvm.ptr, i64) -> ()
    }
    llvm.call @abut_record_time(%trace) : (!llvm.ptr) -> ()
  }
  %tasks = llvm.call %kernel(%inputs, %zero, %all) : !llvm.ptr, (!llvm.ptr, i64, i64) -> i64
  %has_tasks = arith.cmpi sgt, %tasks, %zero : i64
  scf.if %has_tasks {
    %threads_place = llvm.getelementptr %frame[$threads] : (!llvm.ptr) -> !llvm.ptr, i64
    %threads = llvm.load %threads_place : !llvm.ptr -> i64
    llvm.call @abut_parallel(%kernel, %inputs, %tasks, %threads) : (!llvm.ptr, !llvm.ptr, i64, i64) -> ()
  }
  scf.if %is_traced {
    llvm.call @abut_record_time(%trace) : (!llvm.ptr) -> ()
  }
  cf.br ^done
^done:
  llvm.return
}
