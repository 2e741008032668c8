; Recycled blocks of memory, for scratch slots and for large results.
;
; Fresh memory faults on every page, which costs more than most kernels do. So a freed block is
; kept for the next request of its size class. Those unused for longest go back to the system once
; more than 256 blocks or 256 MiB are kept.
;
; A block is aligned to 64 bytes. The two words before it hold its capacity and its allocation.

; data, capacity
%Kept = type { ptr, i64 }

@kept = internal global [257 x %Kept] zeroinitializer ; oldest first
@kept_count = internal global i64 0
@kept_bytes = global i64 0
@kept_lock = internal global i64 0
@blocks_made = internal global i64 0

define internal i64 @capacity(ptr %data) alwaysinline {
  %field = getelementptr i64, ptr %data, i64 -1
  %bytes = load i64, ptr %field
  ret i64 %bytes
}

define internal void @lock_kept() {
entry:
  br label %try
try:
  %spins = phi i64 [ 0, %entry ], [ %next, %pause ]
  %was = atomicrmw xchg ptr @kept_lock, i64 1 acquire
  %ours = icmp eq i64 %was, 0
  br i1 %ours, label %done, label %pause
pause:
  %next = call i64 @back_off(i64 %spins)
  br label %try
done:
  ret void
}

define internal void @unlock_kept() alwaysinline {
  store atomic i64 0, ptr @kept_lock release, align 8
  ret void
}

; In a forked child. If another thread was changing the list, the list is abandoned.
define void @recover_blocks() {
entry:
  %lock = load i64, ptr @kept_lock
  %sound = icmp eq i64 %lock, 0
  br i1 %sound, label %done, label %abandon
abandon:
  store i64 0, ptr @kept_count
  store i64 0, ptr @kept_bytes
  call void @unlock_kept()
  br label %done
done:
  ret void
}

; Takes entry `i` out of the list, under the lock.
define internal ptr @unlist(i64 %i) {
  %entry = getelementptr %Kept, ptr @kept, i64 %i
  %block = load %Kept, ptr %entry
  %data = extractvalue %Kept %block, 0
  %capacity = extractvalue %Kept %block, 1
  %count = load i64, ptr @kept_count
  %count.next = sub i64 %count, 1
  store i64 %count.next, ptr @kept_count
  %bytes = load i64, ptr @kept_bytes
  %bytes.next = sub i64 %bytes, %capacity
  store i64 %bytes.next, ptr @kept_bytes
  %later = getelementptr %Kept, ptr %entry, i64 1
  %moved = sub i64 %count.next, %i
  %moved.bytes = mul i64 %moved, 16
  call void @llvm.memmove.p0.p0.i64(ptr %entry, ptr %later, i64 %moved.bytes, i1 false)
  ret ptr %data
}

define internal ptr @take_block(i64 %bytes) {
entry:
  %absurd = icmp ugt i64 %bytes, u0x1000000000000
  br i1 %absurd, label %refuse, label %classify
refuse:
  ret ptr null
classify:
  ; Four size classes to each power of two.
  %least = call i64 @llvm.umax.i64(i64 %bytes, i64 1024)
  %last = sub i64 %least, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 true)
  %low = lshr i64 u0x1FFFFFFFFFFFFFFF, %zeros
  %filled = or i64 %last, %low
  %capacity = add i64 %filled, 1
  call void @lock_kept()
  %count = load i64, ptr @kept_count
  br label %search
search:
  %above = phi i64 [ %count, %classify ], [ %i, %compare ]
  %exhausted = icmp eq i64 %above, 0
  br i1 %exhausted, label %fresh, label %compare
compare:
  %i = sub i64 %above, 1
  %field = getelementptr %Kept, ptr @kept, i64 %i, i32 1
  %found = load i64, ptr %field
  %fits = icmp eq i64 %found, %capacity
  br i1 %fits, label %reuse, label %search
reuse:
  %old = call ptr @unlist(i64 %i)
  call void @unlock_kept()
  ret ptr %old
fresh:
  call void @unlock_kept()
  %new = call ptr @make_block(i64 %capacity)
  ret ptr %new
}

; Large blocks start at varied offsets, away from the start of a page where malloc puts NumPy's
; arrays: streams at equal offsets collide in the caches and in store forwarding. From 4 MiB they
; ask for huge pages, as NumPy's do.
define internal ptr @make_block(i64 %capacity) {
entry:
  %serial = atomicrmw add ptr @blocks_made, i64 1 monotonic
  %spread = mul i64 %serial, 832
  %wrapped = and i64 %spread, 2047
  %staggered = add i64 %wrapped, 1024
  %large = icmp uge i64 %capacity, 65536
  %huge = icmp uge i64 %capacity, 4194304
  %offset = select i1 %large, i64 %staggered, i64 64
  %page = select i1 %huge, i64 2097152, i64 4096
  %alignment = select i1 %large, i64 %page, i64 64
  %total = add i64 %capacity, %offset
  %base = call ptr @os.allocate(i64 %total, i64 %alignment)
  %failed = icmp eq ptr %base, null
  br i1 %failed, label %refuse, label %label
refuse:
  ret ptr null
label:
  br i1 %huge, label %advise, label %done
advise:
  call void @os.prefer_huge_pages(ptr %base, i64 %capacity)
  br label %done
done:
  %data = getelementptr i8, ptr %base, i64 %offset
  %capacity.field = getelementptr i64, ptr %data, i64 -1
  store i64 %capacity, ptr %capacity.field
  %base.field = getelementptr i64, ptr %data, i64 -2
  store ptr %base, ptr %base.field
  ret ptr %data
}

define internal void @free_block(ptr %data) {
  %field = getelementptr i64, ptr %data, i64 -2
  %base = load ptr, ptr %field
  call void @os.free(ptr %base)
  ret void
}

define internal void @give_block(ptr %data) {
entry:
  %none = icmp eq ptr %data, null
  br i1 %none, label %done, label %measure
measure:
  %capacity = call i64 @capacity(ptr %data)
  %oversize = icmp ugt i64 %capacity, 268435456
  br i1 %oversize, label %discard, label %keep
discard:
  call void @free_block(ptr %data)
  br label %done
keep:
  call void @lock_kept()
  %count = load i64, ptr @kept_count
  %block.0 = insertvalue %Kept poison, ptr %data, 0
  %block = insertvalue %Kept %block.0, i64 %capacity, 1
  %place = getelementptr %Kept, ptr @kept, i64 %count
  store %Kept %block, ptr %place
  %count.next = add i64 %count, 1
  store i64 %count.next, ptr @kept_count
  %bytes = load i64, ptr @kept_bytes
  %bytes.next = add i64 %bytes, %capacity
  store i64 %bytes.next, ptr @kept_bytes
  br label %trim
trim:
  %count.now = load i64, ptr @kept_count
  %bytes.now = load i64, ptr @kept_bytes
  %many = icmp ugt i64 %count.now, 256
  %much = icmp ugt i64 %bytes.now, 268435456
  %over = or i1 %many, %much
  br i1 %over, label %evict, label %unlock
evict:
  %oldest = call ptr @unlist(i64 0)
  call void @free_block(ptr %oldest)
  br label %trim
unlock:
  call void @unlock_kept()
  br label %done
done:
  ret void
}
