; The scratch memory of one call of generated code.
;
; The call's state starts with a pointer to its slots, each a block or null. What follows that
; belongs to whoever made the call.

define ptr @saturate_scratch(ptr %call, i64 %index, i64 %bytes) {
entry:
  %slots = load ptr, ptr %call
  %slot = getelementptr ptr, ptr %slots, i64 %index
  %old = load ptr, ptr %slot
  %first = icmp eq ptr %old, null
  br i1 %first, label %replace, label %measure
measure:
  %capacity = call i64 @capacity(ptr %old)
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %reuse, label %replace
reuse:
  ret ptr %old
replace:
  call void @give_block(ptr %old)
  %new = call ptr @take_block(i64 %bytes)
  store ptr %new, ptr %slot
  ret ptr %new
}

; Last slot first, so that the next call finds each slot's block again.
define void @release_scratch(ptr %slots, i64 %count) alwaysinline {
entry:
  br label %test
test:
  %above = phi i64 [ %count, %entry ], [ %i, %give ]
  %clear = icmp eq i64 %above, 0
  br i1 %clear, label %done, label %give
give:
  %i = sub i64 %above, 1
  %slot = getelementptr ptr, ptr %slots, i64 %i
  %block = load ptr, ptr %slot
  call void @give_block(ptr %block)
  br label %test
done:
  ret void
}
