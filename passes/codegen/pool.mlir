// A persistent thread pool on pthreads.
//
// The caller publishes a job and some seats, and starts on the tasks itself. A worker that wins a
// seat joins in. The caller then withdraws the free seats and waits only for those who sat down,
// so it never waits for a worker to wake. Idle workers spin briefly, then sleep.

llvm.func @getpid() -> i32
llvm.func @sched_yield() -> i32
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

!job = !llvm.struct<(ptr, ptr, i64, i64)>  // kernel, inputs, tasks, shares

// The process id of the caller that holds the pool. After a fork it is stale, and so counts as free.
llvm.mlir.global internal @abut_holder(0 : i64) {alignment = 64} : i64
// The process in which the workers were started, and how many.
llvm.mlir.global internal @abut_process(0 : i64) : i64
llvm.mlir.global internal @abut_workers(0 : i64) : i64
llvm.mlir.global internal @abut_job(dense<0> : tensor<4xi64>) {alignment = 64} : !llvm.array<4 x i64>
llvm.mlir.global internal @abut_seats(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @abut_next_task(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @abut_finished(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @abut_sleepers(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @abut_mutex(dense<0> : tensor<16xi64>) {alignment = 64} : !llvm.array<16 x i64>
llvm.mlir.global internal @abut_wakeup(dense<0> : tensor<16xi64>) {alignment = 64} : !llvm.array<16 x i64>

// Takes a share of the tasks that are left until there are none: long runs first, short ones last.
llvm.func internal @abut_drain() {
  %one = arith.constant 1 : i64
  %job_place = llvm.mlir.addressof @abut_job : !llvm.ptr
  %next = llvm.mlir.addressof @abut_next_task : !llvm.ptr
  %job = llvm.load %job_place : !llvm.ptr -> !job
  %kernel = llvm.extractvalue %job[0] : !job
  %inputs = llvm.extractvalue %job[1] : !job
  %tasks = llvm.extractvalue %job[2] : !job
  %shares = llvm.extractvalue %job[3] : !job
  scf.while : () -> (i64, i64) {
    %seen = llvm.load %next atomic monotonic {alignment = 8} : !llvm.ptr -> i64
    %left = arith.subi %tasks, %seen : i64
    %share = arith.divsi %left, %shares : i64
    %count = arith.maxsi %share, %one : i64
    %begin = llvm.atomicrmw add %next, %count monotonic : !llvm.ptr, i64
    %has_work = arith.cmpi slt, %begin, %tasks : i64
    scf.condition(%has_work) %begin, %count : i64, i64
  } do {
  ^work(%begin: i64, %count: i64):
    %limit = arith.addi %begin, %count : i64
    %end = arith.minsi %limit, %tasks : i64
    llvm.call %kernel(%inputs, %begin, %end) : !llvm.ptr, (!llvm.ptr, i64, i64) -> ()
    scf.yield
  }
  llvm.return
}

llvm.func internal @abut_worker(%unused: !llvm.ptr) -> !llvm.ptr {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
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
    llvm.call @abut_drain() : () -> ()
    llvm.atomicrmw add %finished, %one release : !llvm.ptr, i64
  }
  cf.br ^look(%zero : i64)
^spin:
  $pause
  %more = arith.addi %spins, %one : i64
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
    llvm.call @pthread_create(%thread, %options, %main, %null)
        : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
    llvm.call @pthread_attr_destroy(%options) : (!llvm.ptr) -> i32
    llvm.store %wanted, %workers : i64, !llvm.ptr
  }
  llvm.return
}

// Runs kernel(inputs, begin, end) over all tasks. If the pool is taken, the caller works alone.
llvm.func internal @abut_parallel(%kernel: !llvm.ptr, %inputs: !llvm.ptr, %tasks: i64, %threads: i64)
    attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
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
  llvm.call %kernel(%inputs, %zero, %tasks) : !llvm.ptr, (!llvm.ptr, i64, i64) -> ()
  llvm.return
^publish:
  llvm.call @abut_hire(%pid, %helpers) : (i64, i64) -> ()
  %job_place = llvm.mlir.addressof @abut_job : !llvm.ptr
  %next = llvm.mlir.addressof @abut_next_task : !llvm.ptr
  %seats = llvm.mlir.addressof @abut_seats : !llvm.ptr
  %finished = llvm.mlir.addressof @abut_finished : !llvm.ptr
  %sleepers = llvm.mlir.addressof @abut_sleepers : !llvm.ptr
  %shares = arith.addi %team, %team : i64
  %empty = llvm.mlir.poison : !job
  %job1 = llvm.insertvalue %kernel, %empty[0] : !job
  %job2 = llvm.insertvalue %inputs, %job1[1] : !job
  %job3 = llvm.insertvalue %tasks, %job2[2] : !job
  %job = llvm.insertvalue %shares, %job3[3] : !job
  llvm.store %job, %job_place : !job, !llvm.ptr
  llvm.store %zero, %next : i64, !llvm.ptr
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
  llvm.call @abut_drain() : () -> ()
  %unclaimed = llvm.atomicrmw xchg %seats, %zero acq_rel : !llvm.ptr, i64
  %joined = arith.subi %helpers, %unclaimed : i64
  %patience = arith.constant 2000 : i64
  scf.while (%spins = %zero) : (i64) -> i64 {
    %done = llvm.load %finished atomic acquire {alignment = 8} : !llvm.ptr -> i64
    %is_running = arith.cmpi slt, %done, %joined : i64
    scf.condition(%is_running) %spins : i64
  } do {
  ^wait(%spins: i64):
    $pause
    // A worker that takes this long may be waiting for this very CPU.
    %is_late = arith.cmpi sgt, %spins, %patience : i64
    scf.if %is_late {
      llvm.call @sched_yield() : () -> i32
    }
    %more = arith.addi %spins, %one : i64
    scf.yield %more : i64
  }
  llvm.store %zero, %holder atomic release {alignment = 8} : i64, !llvm.ptr
  llvm.return
}
