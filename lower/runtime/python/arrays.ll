; New arrays, whose data comes from the core's recycled blocks.

; NumPy's PyDataMem_Handler, and the capsule that holds it
@handler = global { [8 x i8], [119 x i8], i8, ptr, ptr, ptr, ptr, ptr } {
  [8 x i8] c"saturate", [119 x i8] zeroinitializer, i8 1, ptr null,
  ptr @handler_malloc, ptr @handler_calloc, ptr @handler_realloc, ptr @handler_free }
@handler_name = constant [12 x i8] c"mem_handler\00"
@handler_capsule = global ptr null

@PyArray_Type = external global i8
@PyDataMem_DefaultHandler = external global ptr
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyDataMem_GetHandler()
declare ptr @PyDataMem_SetHandler(ptr)

define internal ptr @handler_malloc(ptr %context, i64 %bytes) {
  %data = call ptr @take_block(i64 %bytes)
  ret ptr %data
}

define internal ptr @handler_calloc(ptr %context, i64 %count, i64 %size) {
entry:
  %bytes = mul i64 %count, %size
  %data = call ptr @take_block(i64 %bytes)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %done, label %clear
clear:
  call void @llvm.memset.p0.i64(ptr %data, i8 0, i64 %bytes, i1 false)
  br label %done
done:
  ret ptr %data
}

define internal ptr @handler_realloc(ptr %context, ptr %old, i64 %bytes) {
entry:
  %new = call ptr @take_block(i64 %bytes)
  %failed = icmp eq ptr %new, null
  %first = icmp eq ptr %old, null
  %nothing = or i1 %failed, %first
  br i1 %nothing, label %done, label %move
move:
  %had = call i64 @capacity(ptr %old)
  %common = call i64 @llvm.smin.i64(i64 %had, i64 %bytes)
  call void @llvm.memmove.p0.p0.i64(ptr %new, ptr %old, i64 %common, i1 false)
  call void @give_block(ptr %old)
  br label %done
done:
  ret ptr %new
}

define internal void @handler_free(ptr %context, ptr %data, i64 %bytes) {
  call void @give_block(ptr %data)
  ret void
}

; A new array, or null with an exception. From 16 KiB its data is a block, unless the user has
; chosen an allocator. NumPy keeps the choice in a context variable, so no other thread sees ours.
define ptr @new_array(ptr %dtype, i64 %rank, ptr %shape, i64 %bytes) {
entry:
  %rank.int = trunc i64 %rank to i32
  %large = icmp uge i64 %bytes, 16384
  br i1 %large, label %ask, label %make
ask:
  %current = call ptr @PyDataMem_GetHandler()
  call void @Py_DecRef(ptr %current)
  %default = load ptr, ptr @PyDataMem_DefaultHandler
  %free = icmp eq ptr %current, %default
  br i1 %free, label %install, label %make
install:
  %capsule = load ptr, ptr @handler_capsule
  %replaced = call ptr @PyDataMem_SetHandler(ptr %capsule)
  %failed = icmp eq ptr %replaced, null
  br i1 %failed, label %refuse, label %make
refuse:
  ret ptr null
make:
  %previous = phi ptr [ null, %entry ], [ null, %ask ], [ %replaced, %install ]
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(
    ptr @PyArray_Type, ptr %dtype, i32 %rank.int, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  %untouched = icmp eq ptr %previous, null
  br i1 %untouched, label %done, label %restore
restore:
  %ours = call ptr @PyDataMem_SetHandler(ptr %previous)
  call void @Py_DecRef(ptr %ours)
  call void @Py_DecRef(ptr %previous)
  br label %done
done:
  ret ptr %array
}
