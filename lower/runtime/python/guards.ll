; The dispatcher's guards that take more than a comparison.

@_Py_NoneStruct = external global i8
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare i8 @PyArray_EquivTypes(ptr, ptr)

; Whether an object is exactly an ndarray of this dtype. `form` has the rank in its low half, and
; in its high half the flags that must be set. A negative one of the `sizes` stands for any.
define internal i1 @is_array(ptr %object, i64 %dtype.word, i64 %form, i64 %sizes.word) alwaysinline {
entry:
  %type.field = getelementptr i8, ptr %object, i64 $TYPE
  %type = load ptr, ptr %type.field
  %exact = icmp eq ptr %type, @PyArray_Type
  br i1 %exact, label %layout, label %no
layout:
  %rank.field = getelementptr i8, ptr %object, i64 $RANK
  %flags.field = getelementptr i8, ptr %object, i64 $FLAGS
  %shape.field = getelementptr i8, ptr %object, i64 $SHAPE
  %rank = load i32, ptr %rank.field
  %flags = load i32, ptr %flags.field
  %shape = load ptr, ptr %shape.field
  %sizes = inttoptr i64 %sizes.word to ptr
  %rank.wanted = trunc i64 %form to i32
  %high = lshr i64 %form, 32
  %flags.wanted = trunc i64 %high to i32
  %flags.set = and i32 %flags, %flags.wanted
  %rank.same = icmp eq i32 %rank, %rank.wanted
  %flags.same = icmp eq i32 %flags.set, %flags.wanted
  %fits = and i1 %rank.same, %flags.same
  br i1 %fits, label %axes, label %no
axes:
  %axis = phi i32 [ 0, %layout ], [ %axis.next, %size ]
  %all = icmp eq i32 %axis, %rank
  br i1 %all, label %identical, label %size
size:
  %axis.next = add i32 %axis, 1
  %actual.at = getelementptr i64, ptr %shape, i32 %axis
  %wanted.at = getelementptr i64, ptr %sizes, i32 %axis
  %actual = load i64, ptr %actual.at
  %wanted = load i64, ptr %wanted.at
  %size.same = icmp eq i64 %actual, %wanted
  %size.any = icmp slt i64 %wanted, 0
  %size.fits = or i1 %size.same, %size.any
  br i1 %size.fits, label %axes, label %no
identical:
  %dtype.field = getelementptr i8, ptr %object, i64 $DTYPE
  %dtype = load ptr, ptr %dtype.field
  %dtype.wanted = inttoptr i64 %dtype.word to ptr
  %same = icmp eq ptr %dtype, %dtype.wanted
  br i1 %same, label %yes, label %equivalent
equivalent: ; an unpickled array has an equal dtype at another address
  %answer = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %dtype.wanted)
  %equal = icmp ne i8 %answer, 0
  ret i1 %equal
yes:
  ret i1 true
no:
  ret i1 false
}

; See the opcode ENTRY.
define internal i1 @has_entry(ptr %dict, i64 %key.word, i64 %wanted.word, i64 %memo.word) alwaysinline {
entry:
  %memo = inttoptr i64 %memo.word to ptr
  %unversioned = icmp eq ptr %memo, null
  br i1 %unversioned, label %look_up, label %compare
compare:
  %version.field = getelementptr i8, ptr %dict, i64 $DICT_VERSION
  %version = load i64, ptr %version.field
  %last = load i64, ptr %memo
  %unchanged = icmp eq i64 %version, %last
  br i1 %unchanged, label %yes, label %look_up
look_up:
  %before = phi i64 [ 0, %entry ], [ %version, %compare ]
  %key = inttoptr i64 %key.word to ptr
  %wanted = inttoptr i64 %wanted.word to ptr
  %found = call ptr @PyDict_GetItemWithError(ptr %dict, ptr %key)
  %same = icmp eq ptr %found, %wanted
  br i1 %same, label %matched, label %no
matched:
  %present = icmp ne ptr %found, null
  br i1 %present, label %held, label %absent
absent:
  %error = call ptr @PyErr_Occurred()
  %quiet = icmp eq ptr %error, null
  br i1 %quiet, label %held, label %no
held:
  br i1 %unversioned, label %yes, label %remember
remember:
  store i64 %before, ptr %memo
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; 1 if the context variable `building` is None and NumPy is not to act on errors, else 0. `usual`
; is an error state that is known to pass, and `name` is that of such a capsule. Both variables
; have defaults.
define i64 @context_is_plain(ptr %building, ptr %errors, ptr %usual, ptr %name) {
entry:
  %place = alloca ptr
  call i32 @PyContextVar_Get(ptr %building, ptr null, ptr %place)
  %builder = load ptr, ptr %place
  call void @Py_DecRef(ptr %builder)
  %idle = icmp eq ptr %builder, @_Py_NoneStruct
  br i1 %idle, label %ask, label %no
ask:
  call i32 @PyContextVar_Get(ptr %errors, ptr null, ptr %place)
  %state = load ptr, ptr %place
  call void @Py_DecRef(ptr %state) ; the context or the variable still holds it
  %known = icmp eq ptr %state, %usual
  br i1 %known, label %yes, label %open
open:
  %settings = call ptr @PyCapsule_GetPointer(ptr %state, ptr %name)
  %failed = icmp eq ptr %settings, null
  br i1 %failed, label %no, label %test
test:
  %mask = load i32, ptr %settings
  %acts = and i32 %mask, $BEYOND_WARNING
  %passive = icmp eq i32 %acts, 0
  br i1 %passive, label %yes, label %no
yes:
  ret i64 1
no:
  ret i64 0
}

; 1 if no span that is written overlaps another, else 0. A span is an address and a length in
; bytes, and the written ones come first.
define i64 @spans_apart(ptr %spans, i64 %written, i64 %count) {
entry:
  br label %outer
outer:
  %i = phi i64 [ 0, %entry ], [ %i.next, %inner ]
  %i.next = add i64 %i, 1
  %finished = icmp eq i64 %i, %written
  br i1 %finished, label %apart, label %inner
inner:
  %j = phi i64 [ %i.next, %outer ], [ %j.next, %compare ]
  %last = icmp eq i64 %j, %count
  br i1 %last, label %outer, label %compare
compare:
  %j.next = add i64 %j, 1
  %a.at = getelementptr { i64, i64 }, ptr %spans, i64 %i
  %b.at = getelementptr { i64, i64 }, ptr %spans, i64 %j
  %a = load { i64, i64 }, ptr %a.at
  %b = load { i64, i64 }, ptr %b.at
  %a.start = extractvalue { i64, i64 } %a, 0
  %a.bytes = extractvalue { i64, i64 } %a, 1
  %b.start = extractvalue { i64, i64 } %b, 0
  %b.bytes = extractvalue { i64, i64 } %b, 1
  %b.offset = sub i64 %b.start, %a.start
  %a.offset = sub i64 %a.start, %b.start
  %b.inside = icmp ult i64 %b.offset, %a.bytes
  %a.inside = icmp ult i64 %a.offset, %b.bytes
  %overlap = or i1 %a.inside, %b.inside
  br i1 %overlap, label %overlapping, label %inner
apart:
  ret i64 1
overlapping:
  ret i64 0
}
