; The thread pool.
;
; A dispatch cuts its tasks into chunks and deals each thread a contiguous range of them. A thread
; takes chunks from the front of its own range, and then from the back of the others'. The caller
; is thread 0. It waits for chunks to be done, never for a worker to arrive, so a worker that is
; late, descheduled or missing costs only parallelism.
;
; A range is one word: front (bits 0-23), back (24-47) and the dispatch's thread count (48-63).
; Ranges are empty between dispatches, so whoever claims a chunk may then read @job.

; range, asleep, padding, mutex, condition variable; whole cache lines
%Worker = type { i64, i64, [6 x i64], %Mutex, %Condition }
; task, args, tasks, tasks in a chunk
%Job = type { ptr, ptr, i64, i64 }

@workers = internal global [$MAX_THREADS x %Worker] zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128
@chunks_left = internal global [16 x i64] zeroinitializer, align 128
@pool_busy = internal global i64 0, align 128
@workers_started = internal global i64 0

define void @saturate_parallel(ptr %task, ptr %args, i64 %tasks, i64 %wanted) {
entry:
  %possible = call i64 @llvm.smin.i64(i64 %wanted, i64 $MAX_THREADS)
  %threads = call i64 @llvm.smin.i64(i64 %possible, i64 %tasks)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %acquire, label %alone
acquire:
  %was_busy = atomicrmw xchg ptr @pool_busy, i64 1 acquire
  %ours = icmp eq i64 %was_busy, 0
  br i1 %ours, label %publish, label %alone
alone:
  call void @run_tasks(ptr %task, ptr %args, i64 0, i64 %tasks, i64 0)
  ret void
publish:
  call void @start_workers(i64 %threads)
  ; Up to 256 chunks a thread: enough to balance, few enough that claiming them costs nothing.
  %most = shl i64 %threads, 8
  %last = sub i64 %tasks, 1
  %grain.0 = udiv i64 %last, %most
  %grain = add i64 %grain.0, 1
  %chunks.0 = udiv i64 %last, %grain
  %chunks = add i64 %chunks.0, 1
  %job.0 = insertvalue %Job poison, ptr %task, 0
  %job.1 = insertvalue %Job %job.0, ptr %args, 1
  %job.2 = insertvalue %Job %job.1, i64 %tasks, 2
  %job.3 = insertvalue %Job %job.2, i64 %grain, 3
  store %Job %job.3, ptr @job
  store atomic i64 %chunks, ptr @chunks_left monotonic, align 8
  %tag = shl i64 %threads, 48
  br label %deal
deal:
  %t = phi i64 [ 0, %publish ], [ %t.next, %deal ]
  %front = phi i64 [ 0, %publish ], [ %back, %deal ]
  %t.next = add i64 %t, 1
  %share = mul i64 %chunks, %t.next
  %back = udiv i64 %share, %threads
  %back.bits = shl i64 %back, 24
  %ends = or i64 %front, %back.bits
  %range = or i64 %ends, %tag
  %worker = getelementptr %Worker, ptr @workers, i64 %t
  store atomic i64 %range, ptr %worker release, align 8
  %dealt = icmp eq i64 %t.next, %threads
  br i1 %dealt, label %dealt_all, label %deal
dealt_all:
  fence seq_cst
  br label %rouse
rouse:
  %w = phi i64 [ 1, %dealt_all ], [ %w.next, %rouse ]
  call void @wake(i64 %w)
  %w.next = add i64 %w, 1
  %roused = icmp eq i64 %w.next, %threads
  br i1 %roused, label %join, label %rouse
join:
  call void @work(i64 0, i64 %threads)
  br label %wait
wait:
  %spins = phi i64 [ 0, %join ], [ %spins.next, %pause ]
  %left = load atomic i64, ptr @chunks_left acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %release, label %pause
pause:
  %spins.next = call i64 @back_off(i64 %spins)
  br label %wait
release:
  store atomic i64 0, ptr @pool_busy release, align 8
  ret void
}

; In a forked child, which has none of the workers.
define void @forget_workers() {
  %started = load i64, ptr @workers_started
  %used = add i64 %started, 1
  %end = getelementptr %Worker, ptr null, i64 %used
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr @workers, i8 0, i64 %bytes, i1 false)
  store i64 0, ptr @workers_started
  store i64 0, ptr @pool_busy
  ret void
}

define internal void @run_tasks(ptr %task, ptr %args, i64 %first, i64 %end, i64 %thread) {
entry:
  br label %test
test:
  %i = phi i64 [ %first, %entry ], [ %next, %run ]
  %more = icmp slt i64 %i, %end
  br i1 %more, label %run, label %done
run:
  call void %task(ptr %args, i64 %i, i64 %thread)
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}

define internal i1 @has_chunks(i64 %range) alwaysinline {
  %front = trunc i64 %range to i24
  %shifted = lshr i64 %range, 24
  %back = trunc i64 %shifted to i24
  %some = icmp ult i24 %front, %back
  ret i1 %some
}

; Runs chunks of thread `owner`'s range until it is empty.
define internal void @drain(i64 %owner, i64 %thread) {
entry:
  %worker = getelementptr %Worker, ptr @workers, i64 %owner
  %own = icmp eq i64 %owner, %thread
  %step = select i1 %own, i64 1, i64 -16777216
  br label %look
look:
  %count = phi i64 [ 0, %entry ], [ %count, %claim ], [ %count.next, %run ]
  %range = load atomic i64, ptr %worker monotonic, align 8
  %some = call i1 @has_chunks(i64 %range)
  %threads = lshr i64 %range, 48
  %invited = icmp ult i64 %thread, %threads
  %go = and i1 %some, %invited
  br i1 %go, label %claim, label %empty
claim:
  %rest = add i64 %range, %step
  %swap = cmpxchg ptr %worker, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %back = lshr i64 %rest, 24
  %end.bits = select i1 %own, i64 %range, i64 %back
  %chunk = and i64 %end.bits, 16777215
  %job = load %Job, ptr @job
  %task = extractvalue %Job %job, 0
  %args = extractvalue %Job %job, 1
  %tasks = extractvalue %Job %job, 2
  %grain = extractvalue %Job %job, 3
  %first = mul i64 %chunk, %grain
  %whole = add i64 %first, %grain
  %end = call i64 @llvm.smin.i64(i64 %whole, i64 %tasks)
  call void @run_tasks(ptr %task, ptr %args, i64 %first, i64 %end, i64 %thread)
  %count.next = add i64 %count, 1
  br label %look
empty:
  %idle = icmp eq i64 %count, 0
  br i1 %idle, label %done, label %report
report:
  %before = atomicrmw sub ptr @chunks_left, i64 %count release
  br label %done
done:
  ret void
}

; One round of the ranges. The thread's own comes first each time, as a new dispatch may begin.
define internal void @work(i64 %thread, i64 %threads) {
entry:
  br label %own
own:
  %distance = phi i64 [ 1, %entry ], [ %further, %steal ]
  call void @drain(i64 %thread, i64 %thread)
  %left = load atomic i64, ptr @chunks_left monotonic, align 8
  %unfinished = icmp ne i64 %left, 0
  %unvisited = icmp ult i64 %distance, %threads
  %more = and i1 %unfinished, %unvisited
  br i1 %more, label %steal, label %done
steal:
  %around = add i64 %thread, %distance
  %victim = urem i64 %around, %threads
  call void @drain(i64 %victim, i64 %thread)
  %further = add i64 %distance, 1
  br label %own
done:
  ret void
}

; One step of a busy wait. Every 1024th, 10 to 50 us apart, offers the core to whoever is awaited.
define internal i64 @back_off(i64 %spins) {
entry:
  $PAUSE
  %next = add i64 %spins, 1
  %phase = and i64 %next, 1023
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %done
yield:
  call void @os.yield()
  br label %done
done:
  ret i64 %next
}

; A worker spins for half a millisecond after its last chunk, ten times what waking it takes.
define internal ptr @serve(ptr %number) {
entry:
  %thread = ptrtoint ptr %number to i64
  %worker = getelementptr %Worker, ptr @workers, i64 %thread
  br label %idle
idle:
  %since = call i64 @os.nanoseconds()
  br label %look
look:
  %spins = phi i64 [ 0, %idle ], [ %spins.next, %pause ], [ %spins.next, %clock ]
  %range = load atomic i64, ptr %worker monotonic, align 8
  %some = call i1 @has_chunks(i64 %range)
  br i1 %some, label %run, label %pause
run:
  %threads = lshr i64 %range, 48
  call void @work(i64 %thread, i64 %threads)
  br label %idle
pause:
  %spins.next = call i64 @back_off(i64 %spins)
  %phase = and i64 %spins.next, 1023
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %clock, label %look
clock:
  %now = call i64 @os.nanoseconds()
  %waited = sub i64 %now, %since
  %tired = icmp ugt i64 %waited, 500000
  br i1 %tired, label %sleep, label %look
sleep:
  call void @sleep_until_dealt(ptr %worker)
  br label %idle
}

; The worker raises its flag and then reads its range; the caller writes the range and then reads
; the flag. One of the two sees the other's write.
define internal void @sleep_until_dealt(ptr %worker) {
entry:
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call void @os.lock(ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %range = load atomic i64, ptr %worker seq_cst, align 8
  %some = call i1 @has_chunks(i64 %range)
  br i1 %some, label %done, label %wait
wait:
  call void @os.wait(ptr %condition, ptr %mutex)
  br label %done
done:
  store atomic i64 0, ptr %asleep monotonic, align 8
  call void @os.unlock(ptr %mutex)
  ret void
}

define internal void @wake(i64 %thread) {
entry:
  %asleep = getelementptr %Worker, ptr @workers, i64 %thread, i32 1
  %flag = load atomic i64, ptr %asleep monotonic, align 8
  %awake = icmp eq i64 %flag, 0
  br i1 %awake, label %done, label %signal
signal:
  %mutex = getelementptr %Worker, ptr @workers, i64 %thread, i32 3
  %condition = getelementptr %Worker, ptr @workers, i64 %thread, i32 4
  call void @os.lock(ptr %mutex)
  store atomic i64 0, ptr %asleep monotonic, align 8
  call void @os.unlock(ptr %mutex)
  call void @os.signal(ptr %condition)
  br label %done
done:
  ret void
}

; If the system refuses a thread, the others take its range.
define internal void @start_workers(i64 %threads) {
entry:
  br label %test
test:
  %started = load i64, ptr @workers_started
  %thread = add i64 %started, 1
  %more = icmp ult i64 %thread, %threads
  br i1 %more, label %start, label %done
start:
  store i64 %thread, ptr @workers_started
  %mutex = getelementptr %Worker, ptr @workers, i64 %thread, i32 3
  %condition = getelementptr %Worker, ptr @workers, i64 %thread, i32 4
  call void @os.prepare_waiting(ptr %mutex, ptr %condition)
  %number = inttoptr i64 %thread to ptr
  call void @os.start_thread(ptr @serve, ptr %number, i64 8388608)
  br label %test
done:
  ret void
}
