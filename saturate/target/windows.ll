; What the runtime asks of Windows: a clock, memory, threads and float16 conversions.

; A slim lock and a condition variable are one pointer each. The rest fills the cache lines.
%Mutex = type [12 x i64]
%Condition = type [12 x i64]

declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)
declare i32 @SwitchToThread()
declare i32 @GetCurrentThreadId()
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)

define internal i64 @os.nanoseconds() {
  %place = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %place)
  %hertz = load i64, ptr %place
  call i32 @QueryPerformanceCounter(ptr %place)
  %ticks = load i64, ptr %place
  %seconds = udiv i64 %ticks, %hertz
  %rest = urem i64 %ticks, %hertz
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled, %hertz
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; Null if there is no memory.
define internal ptr @os.allocate(i64 %bytes, i64 %alignment) alwaysinline {
  %base = call ptr @_aligned_malloc(i64 %bytes, i64 %alignment)
  ret ptr %base
}

define internal void @os.free(ptr %base) alwaysinline {
  call void @_aligned_free(ptr %base)
  ret void
}

; Large pages need a privilege that a process seldom has.
define internal void @os.prefer_huge_pages(ptr %base, i64 %bytes) alwaysinline {
  ret void
}

define internal i64 @os.thread() alwaysinline {
  %number = call i32 @GetCurrentThreadId()
  %thread = zext i32 %number to i64
  ret i64 %thread
}

; The system may refuse, and then no thread runs. The flag reserves the stack without filling it.
define internal void @os.start_thread(ptr %function, ptr %argument, i64 %stack_bytes) {
  %handle = call ptr @CreateThread(
    ptr null, i64 %stack_bytes, ptr %function, ptr %argument, i32 65536, ptr null)
  call i32 @CloseHandle(ptr %handle)
  ret void
}

define internal void @os.yield() alwaysinline {
  call i32 @SwitchToThread()
  ret void
}

define internal void @os.prepare_waiting(ptr %mutex, ptr %condition) alwaysinline {
  call void @InitializeSRWLock(ptr %mutex)
  call void @InitializeConditionVariable(ptr %condition)
  ret void
}

define internal void @os.lock(ptr %mutex) alwaysinline {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @os.unlock(ptr %mutex) alwaysinline {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @os.wait(ptr %condition, ptr %mutex) alwaysinline {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal void @os.signal(ptr %condition) alwaysinline {
  call void @WakeConditionVariable(ptr %condition)
  ret void
}

; LLVM calls these where the processor has no instruction, and no library of Windows has them.

; The bits are moved into place, and a product with 2^112 then puts the exponent right.
define float @__extendhfsf2(half %x) {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %magnitude = and i32 %bits, 32767
  %moved = shl i32 %magnitude, 13
  %tiny = bitcast i32 %moved to float
  %scaled = fmul float %tiny, 0x46F0000000000000
  %finite = bitcast float %scaled to i32
  %special = or i32 %moved, u0x7F800000
  %is_special = icmp uge i32 %magnitude, u0x7C00
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %sign.low = and i32 %bits, 32768
  %sign = shl i32 %sign.low, 16
  %all = or i32 %unsigned, %sign
  %result = bitcast i32 %all to float
  ret float %result
}

define half @__truncsfhf2(float %x) {
  %wide = fpext float %x to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}

; Adding 2^42 times the power of two below x rounds x to 11 bits, which end up lowest in the sum.
; That power is at least 2^-14, under which a float16 is subnormal, and 2^16 becomes infinity.
define half @__truncdfhf2(double %x) {
  %bits = bitcast double %x to i64
  %magnitude = and i64 %bits, u0x7FFFFFFFFFFFFFFF
  %capped = call i64 @llvm.umin.i64(i64 %magnitude, i64 u0x40F0000000000000)
  %own = lshr i64 %capped, 52
  %exponent = call i64 @llvm.umax.i64(i64 %own, i64 1009)
  %raised = add i64 %exponent, 42
  %magic.bits = shl i64 %raised, 52
  %magic = bitcast i64 %magic.bits to double
  %value = bitcast i64 %capped to double
  %sum = fadd double %value, %magic
  %sum.bits = bitcast double %sum to i64
  %mantissa = sub i64 %sum.bits, %magic.bits
  %above = sub i64 %exponent, 1009
  %field = shl i64 %above, 10
  %number = add i64 %field, %mantissa
  %is_nan = icmp ugt i64 %magnitude, u0x7FF0000000000000
  %unsigned = select i1 %is_nan, i64 u0x7E00, i64 %number
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, 32768
  %all = or i64 %unsigned, %sign
  %narrow = trunc i64 %all to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}
