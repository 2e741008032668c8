; What the runtime asks of a POSIX system: a clock, memory and threads.

; Room for these opaque types on Linux and macOS
%Mutex = type [12 x i64]
%Condition = type [12 x i64]
%ThreadAttributes = type [16 x i64]

declare i32 @clock_gettime(i32, ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
declare i32 @sched_yield()
declare i64 @pthread_self()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)

define internal i64 @os.nanoseconds() {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $CLOCK_MONOTONIC, ptr %time)
  %both = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %both, 0
  %fraction = extractvalue { i64, i64 } %both, 1
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; Null if there is no memory.
define internal ptr @os.allocate(i64 %bytes, i64 %alignment) alwaysinline {
  %place = alloca ptr
  %error = call i32 @posix_memalign(ptr %place, i64 %alignment, i64 %bytes)
  %failed = icmp ne i32 %error, 0
  %base = load ptr, ptr %place
  %result = select i1 %failed, ptr null, ptr %base
  ret ptr %result
}

define internal void @os.free(ptr %base) alwaysinline {
  call void @free(ptr %base)
  ret void
}

define internal void @os.prefer_huge_pages(ptr %base, i64 %bytes) alwaysinline {
  call i32 @madvise(ptr %base, i64 %bytes, i32 $MADV_HUGEPAGE)
  ret void
}

define internal i64 @os.thread() alwaysinline {
  %thread = call i64 @pthread_self()
  ret i64 %thread
}

; The system may refuse, and then no thread runs.
define internal void @os.start_thread(ptr %function, ptr %argument, i64 %stack_bytes) {
  %handle = alloca i64
  %attributes = alloca %ThreadAttributes
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack_bytes)
  call i32 @pthread_create(ptr %handle, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret void
}

define internal void @os.yield() alwaysinline {
  call i32 @sched_yield()
  ret void
}

define internal void @os.prepare_waiting(ptr %mutex, ptr %condition) alwaysinline {
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @os.lock(ptr %mutex) alwaysinline {
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @os.unlock(ptr %mutex) alwaysinline {
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @os.wait(ptr %condition, ptr %mutex) alwaysinline {
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal void @os.signal(ptr %condition) alwaysinline {
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}
