// A persistent thread pool on pthreads.
//
// The caller publishes a job and some seats, and starts on the tasks itself. A worker that wins a
// seat joins in. The caller then withdraws the free seats and waits only for those who sat down,
// so it never waits for a worker to wake. Whoever waits gives its CPU to any thread that wants it,
// and idle workers soon sleep.
//
// Each thread starts on a range of its own, the same in each job, so its cache holds what it needs.
// Then it helps with the ranges of the others.

llvm.func @getpid() -> i32
llvm.func @sched_yield() -> i32
llvm.func @fegetenv(!llvm.ptr) -> i32
llvm.func @fesetenv(!llvm.ptr) -> i32
llvm.func @sigfillset(!llvm.ptr) -> i32
llvm.func @pthread_sigmask(i32, !llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_attr_init(!llvm.ptr) -> i32
llvm.func @pthread_attr_setstacksize(!llvm.ptr, i64) -> i32
llvm.func @pthread_attr_destroy(!llvm.ptr) -> i32
llvm.func @pthread_create(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_mutex_init(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_mutex_lock(!llvm.ptr) -> i32
llvm.func @pthread_mutex_unlock(!llvm.ptr) -> i32
llvm.func @pthread_cond_init(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_cond_wait(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_cond_broadcast(!llvm.ptr) -> i32

!job = !llvm.struct<(ptr, ptr, i64, i64)>  // kernel, inputs, tasks, ranges
!line = !llvm.array<8 x i64>

// The process id of the caller that holds the pool. After a fork it is stale, and so counts as free.
llvm.mlir.global internal @abut_holder(0 : i64) {alignment = 64} : i64
// The process in which the workers were started, and how many.
llvm.mlir.global internal @abut_process(0 : i64) : i64
llvm.mlir.global internal @abut_workers(0 : i64) : i64
llvm.mlir.global internal @abut_job(dense<0> : tensor<4xi64>) {alignment = 64} : !llvm.array<4 x i64>
// The caller's floating-point environment: its rounding, and whether it flushes subnormals.
llvm.mlir.global internal @abut_environment(dense<0> : tensor<8xi64>) {alignment = 64} : !llvm.array<8 x i64>
llvm.mlir.global internal @abut_seats(0 : i64) {alignment = 64} : i64
// The next task of each of at most 64 ranges, a cache line apart.
llvm.mlir.global internal @abut_next_tasks(dense<0> : tensor<512xi64>) {alignment = 64} : !llvm.array<512 x i64>
llvm.mlir.global internal @abut_finished(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @abut_sleepers(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @abut_mutex(dense<0> : tensor<16xi64>) {alignment = 64} : !llvm.array<16 x i64>
llvm.mlir.global internal @abut_wakeup(dense<0> : tensor<16xi64>) {alignment = 64} : !llvm.array<16 x i64>

llvm.func internal @abut_range_start(%range: i64, %tasks: i64, %ranges: i64) -> i64 {
  %scaled = arith.muli %range, %tasks : i64
  %start = arith.divui %scaled, %ranges : i64
  llvm.return %start : i64
}

// Takes a share of the tasks that are left until there are none: long runs first, short ones last.
llvm.func internal @abut_drain(%thread: i64, %scratch: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %shares = arith.constant 3 : i64
  %job_place = llvm.mlir.addressof @abut_job : !llvm.ptr
  %counters = llvm.mlir.addressof @abut_next_tasks : !llvm.ptr
  %job = llvm.load %job_place : !llvm.ptr -> !job
  %kernel = llvm.extractvalue %job[0] : !job
  %inputs = llvm.extractvalue %job[1] : !job
  %tasks = llvm.extractvalue %job[2] : !job
  %ranges = llvm.extractvalue %job[3] : !job
  scf.for %turn = %zero to %ranges step %one : i64 {
    %moved = arith.addi %thread, %turn : i64
    %range = arith.remui %moved, %ranges : i64
    %following = arith.addi %range, %one : i64
    %last = llvm.call @abut_range_start(%following, %tasks, %ranges) : (i64, i64, i64) -> i64
    %next = llvm.getelementptr %counters[%range] : (!llvm.ptr, i64) -> !llvm.ptr, !line
    scf.while : () -> i64 {
      %seen = llvm.load %next atomic monotonic {alignment = 8} : !llvm.ptr -> i64
      %left = arith.subi %last, %seen : i64
      %has_work = arith.cmpi sgt, %left, %zero : i64
      scf.condition(%has_work) %left : i64
    } do {
    ^work(%left: i64):
      %count = arith.ceildivui %left, %shares : i64
      %begin = llvm.atomicrmw add %next, %count monotonic : !llvm.ptr, i64
      %limit = arith.addi %begin, %count : i64
      %end = arith.minsi %limit, %last : i64
      llvm.call %kernel(%inputs, %begin, %end, %scratch) : !llvm.ptr, (!llvm.ptr, i64, i64, !llvm.ptr) -> i64
      scf.yield
    }
  }
  llvm.return
}

// One round of waiting.
llvm.func internal @abut_relax(%rounds: i64) -> i64 {
  %one = arith.constant 1 : i64
  %period = arith.constant 63 : i64
  $pause
  %phase = arith.andi %rounds, %period : i64
  %is_due = arith.cmpi eq, %phase, %period : i64
  scf.if %is_due {
    llvm.call @sched_yield() : () -> i32
  }
  %more = arith.addi %rounds, %one : i64
  llvm.return %more : i64
}

llvm.func internal @abut_worker(%argument: !llvm.ptr) -> !llvm.ptr {
  %thread = llvm.ptrtoint %argument : !llvm.ptr to i64
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %scratch_bytes = arith.constant $worker_scratch : i64
  %scratch = llvm.alloca %scratch_bytes x i8 {alignment = 64} : (i64) -> !llvm.ptr
  %patience = arith.constant 20000 : i64
  %seats = llvm.mlir.addressof @abut_seats : !llvm.ptr
  %finished = llvm.mlir.addressof @abut_finished : !llvm.ptr
  %sleepers = llvm.mlir.addressof @abut_sleepers : !llvm.ptr
  %mutex = llvm.mlir.addressof @abut_mutex : !llvm.ptr
  %wakeup = llvm.mlir.addressof @abut_wakeup : !llvm.ptr
  cf.br ^look(%zero : i64)
^look(%spins: i64):
  %free = llvm.load %seats atomic monotonic {alignment = 8} : !llvm.ptr -> i64
  %has_seat = arith.cmpi sgt, %free, %zero : i64
  cf.cond_br %has_seat, ^sit, ^spin
^sit:
  %fewer = arith.subi %free, %one : i64
  %swap = llvm.cmpxchg %seats, %free, %fewer acquire monotonic : !llvm.ptr, i64
  %is_seated = llvm.extractvalue %swap[1] : !llvm.struct<(i64, i1)>
  scf.if %is_seated {
    %environment = llvm.mlir.addressof @abut_environment : !llvm.ptr
    llvm.call @fesetenv(%environment) : (!llvm.ptr) -> i32
    llvm.call @abut_drain(%thread, %scratch) : (i64, !llvm.ptr) -> ()
    llvm.atomicrmw add %finished, %one release : !llvm.ptr, i64
  }
  cf.br ^look(%zero : i64)
^spin:
  %more = llvm.call @abut_relax(%spins) : (i64) -> i64
  %is_patient = arith.cmpi slt, %more, %patience : i64
  cf.cond_br %is_patient, ^look(%more : i64), ^sleep
^sleep:
  llvm.call @pthread_mutex_lock(%mutex) : (!llvm.ptr) -> i32
  llvm.atomicrmw add %sleepers, %one seq_cst : !llvm.ptr, i64
  %offered = llvm.load %seats atomic seq_cst {alignment = 8} : !llvm.ptr -> i64
  %is_idle = arith.cmpi eq, %offered, %zero : i64
  scf.if %is_idle {
    llvm.call @pthread_cond_wait(%wakeup, %mutex) : (!llvm.ptr, !llvm.ptr) -> i32
  }
  llvm.atomicrmw sub %sleepers, %one seq_cst : !llvm.ptr, i64
  llvm.call @pthread_mutex_unlock(%mutex) : (!llvm.ptr) -> i32
  cf.br ^look(%zero : i64)
}

// Starts workers until there are enough. If the system refuses one, the others do its share.
llvm.func internal @abut_hire(%pid: i64, %wanted: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %words = arith.constant 32 : i64
  %stack_bytes = arith.constant 4194304 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %thread = llvm.alloca %words x i64 : (i64) -> !llvm.ptr
  %options = llvm.alloca %words x i64 : (i64) -> !llvm.ptr
  %all_signals = llvm.alloca %words x i64 : (i64) -> !llvm.ptr
  %own_signals = llvm.alloca %words x i64 : (i64) -> !llvm.ptr
  %set_mask = arith.constant $set_mask : i32
  %process = llvm.mlir.addressof @abut_process : !llvm.ptr
  %workers = llvm.mlir.addressof @abut_workers : !llvm.ptr
  %known = llvm.load %process : !llvm.ptr -> i64
  %is_new = arith.cmpi ne, %known, %pid : i64
  scf.if %is_new {
    %seats = llvm.mlir.addressof @abut_seats : !llvm.ptr
    %sleepers = llvm.mlir.addressof @abut_sleepers : !llvm.ptr
    %mutex = llvm.mlir.addressof @abut_mutex : !llvm.ptr
    %wakeup = llvm.mlir.addressof @abut_wakeup : !llvm.ptr
    llvm.store %pid, %process : i64, !llvm.ptr
    llvm.store %zero, %workers : i64, !llvm.ptr
    llvm.store %zero, %seats : i64, !llvm.ptr
    llvm.store %zero, %sleepers : i64, !llvm.ptr
    llvm.call @pthread_mutex_init(%mutex, %null) : (!llvm.ptr, !llvm.ptr) -> i32
    llvm.call @pthread_cond_init(%wakeup, %null) : (!llvm.ptr, !llvm.ptr) -> i32
  }
  %started = llvm.load %workers : !llvm.ptr -> i64
  scf.for %i = %started to %wanted step %one : i64 {
    %main = llvm.mlir.addressof @abut_worker : !llvm.ptr
    llvm.call @pthread_attr_init(%options) : (!llvm.ptr) -> i32
    llvm.call @pthread_attr_setstacksize(%options, %stack_bytes) : (!llvm.ptr, i64) -> i32
    %number = arith.addi %i, %one : i64
    %argument = llvm.inttoptr %number : i64 to !llvm.ptr
    // A worker inherits this mask, so signals go to the host program's own threads.
    llvm.call @sigfillset(%all_signals) : (!llvm.ptr) -> i32
    llvm.call @pthread_sigmask(%set_mask, %all_signals, %own_signals) : (i32, !llvm.ptr, !llvm.ptr) -> i32
    llvm.call @pthread_create(%thread, %options, %main, %argument)
        : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
    llvm.call @pthread_sigmask(%set_mask, %own_signals, %null) : (i32, !llvm.ptr, !llvm.ptr) -> i32
    llvm.call @pthread_attr_destroy(%options) : (!llvm.ptr) -> i32
    llvm.store %wanted, %workers : i64, !llvm.ptr
  }
  llvm.return
}

// Runs the kernel over all tasks. If the pool is taken, the caller works alone.
llvm.func internal @abut_parallel(%kernel: !llvm.ptr, %inputs: !llvm.ptr, %tasks: i64, %threads: i64)
    attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %team = arith.minsi %threads, %tasks : i64
  %helpers = arith.subi %team, %one : i64
  %wants_help = arith.cmpi sgt, %helpers, %zero : i64
  cf.cond_br %wants_help, ^acquire, ^alone
^acquire:
  %holder = llvm.mlir.addressof @abut_holder : !llvm.ptr
  %narrow_pid = llvm.call @getpid() : () -> i32
  %pid = arith.extui %narrow_pid : i32 to i64
  %previous = llvm.atomicrmw xchg %holder, %pid acquire : !llvm.ptr, i64
  %is_taken = arith.cmpi eq, %previous, %pid : i64
  cf.cond_br %is_taken, ^alone, ^publish
^alone:
  llvm.call %kernel(%inputs, %zero, %tasks, %null) : !llvm.ptr, (!llvm.ptr, i64, i64, !llvm.ptr) -> i64
  llvm.return
^publish:
  llvm.call @abut_hire(%pid, %helpers) : (i64, i64) -> ()
  %job_place = llvm.mlir.addressof @abut_job : !llvm.ptr
  %counters = llvm.mlir.addressof @abut_next_tasks : !llvm.ptr
  %seats = llvm.mlir.addressof @abut_seats : !llvm.ptr
  %finished = llvm.mlir.addressof @abut_finished : !llvm.ptr
  %sleepers = llvm.mlir.addressof @abut_sleepers : !llvm.ptr
  %most_ranges = arith.constant 64 : i64
  %ranges = arith.minsi %team, %most_ranges : i64
  %empty = llvm.mlir.poison : !job
  %job1 = llvm.insertvalue %kernel, %empty[0] : !job
  %job2 = llvm.insertvalue %inputs, %job1[1] : !job
  %job3 = llvm.insertvalue %tasks, %job2[2] : !job
  %job = llvm.insertvalue %ranges, %job3[3] : !job
  llvm.store %job, %job_place : !job, !llvm.ptr
  %environment = llvm.mlir.addressof @abut_environment : !llvm.ptr
  llvm.call @fegetenv(%environment) : (!llvm.ptr) -> i32
  scf.for %range = %zero to %ranges step %one : i64 {
    %start = llvm.call @abut_range_start(%range, %tasks, %ranges) : (i64, i64, i64) -> i64
    %next = llvm.getelementptr %counters[%range] : (!llvm.ptr, i64) -> !llvm.ptr, !line
    llvm.store %start, %next : i64, !llvm.ptr
  }
  llvm.store %zero, %finished : i64, !llvm.ptr
  llvm.store %helpers, %seats atomic seq_cst {alignment = 8} : i64, !llvm.ptr
  %asleep = llvm.load %sleepers atomic seq_cst {alignment = 8} : !llvm.ptr -> i64
  %must_wake = arith.cmpi ne, %asleep, %zero : i64
  scf.if %must_wake {
    %mutex = llvm.mlir.addressof @abut_mutex : !llvm.ptr
    %wakeup = llvm.mlir.addressof @abut_wakeup : !llvm.ptr
    llvm.call @pthread_mutex_lock(%mutex) : (!llvm.ptr) -> i32
    llvm.call @pthread_cond_broadcast(%wakeup) : (!llvm.ptr) -> i32
    llvm.call @pthread_mutex_unlock(%mutex) : (!llvm.ptr) -> i32
  }
  llvm.call @abut_drain(%zero, %null) : (i64, !llvm.ptr) -> ()
  %unclaimed = llvm.atomicrmw xchg %seats, %zero acq_rel : !llvm.ptr, i64
  %joined = arith.subi %helpers, %unclaimed : i64
  scf.while (%spins = %zero) : (i64) -> i64 {
    %done = llvm.load %finished atomic acquire {alignment = 8} : !llvm.ptr -> i64
    %is_running = arith.cmpi slt, %done, %joined : i64
    scf.condition(%is_running) %spins : i64
  } do {
  ^wait(%spins: i64):
    %more = llvm.call @abut_relax(%spins) : (i64) -> i64
    scf.yield %more : i64
  }
  llvm.store %zero, %holder atomic release {alignment = 8} : i64, !llvm.ptr
  llvm.return
}
