// What every compiled program calls: failure reports and launches.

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
  %tasks = llvm.call %kernel(%inputs, %zero, %all, %null) : !llvm.ptr, (!llvm.ptr, i64, i64, !llvm.ptr) -> i64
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
