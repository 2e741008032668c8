; Copies the states of random generators out of their objects, and back when a call has succeeded.
; `saturate/calls/generators.py` describes the states and their layouts.

; its own address, the generator, its layout; a cached normal then has a flag and a value
%State = type { ptr, ptr, ptr, i32, double }
; flags, the number of fields, where the seed sequence is, the fields
%Layout = type { i64, i64, i64, [0 x [3 x i64]] }

@PyFloat_Type = external global i8
@gauss_next_name = private constant [11 x i8] c"gauss_next\00"
@lock_name = private constant [5 x i8] c"lock\00"
@acquire_name = private constant [8 x i8] c"acquire\00"
@release_name = private constant [8 x i8] c"release\00"
@interned_names = internal global [4 x ptr] zeroinitializer

declare i32 @memcmp(ptr, ptr, i64)
declare ptr @PyUnicode_InternFromString(ptr)
declare ptr @PyObject_GenericGetAttr(ptr, ptr)
declare i32 @PyObject_SetAttrString(ptr, ptr, ptr)
declare ptr @PyObject_CallMethodObjArgs(ptr, ptr, ...)
declare ptr @PyFloat_FromDouble(double)
declare double @PyFloat_AsDouble(ptr)
@_Py_FalseStruct = external global i8

define internal ptr @interned(i64 %number, ptr %text) {
entry:
  %place = getelementptr ptr, ptr @interned_names, i64 %number
  %known = load ptr, ptr %place
  %first = icmp eq ptr %known, null
  br i1 %first, label %make, label %done
make:
  %made = call ptr @PyUnicode_InternFromString(ptr %text)
  store ptr %made, ptr %place
  ret ptr %made
done:
  ret ptr %known
}

define internal i1 @has_flag(ptr %layout, i64 %flag) alwaysinline {
  %flags = load i64, ptr %layout
  %bit = and i64 %flags, %flag
  %set = icmp ne i64 %bit, 0
  ret i1 %set
}

; For each field: 0 copies it to the state, 1 copies it to the object, 2 compares the two.
define internal i1 @each_field(ptr %layout, ptr %object, ptr %state, i32 %action) {
entry:
  %count.field = getelementptr %Layout, ptr %layout, i64 0, i32 1
  %count = load i64, ptr %count.field
  br label %test
test:
  %i = phi i64 [ 0, %entry ], [ %next, %advance ]
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %done, label %field
field:
  %place = getelementptr %Layout, ptr %layout, i64 0, i32 3, i64 %i
  %numbers = load [3 x i64], ptr %place
  %in_state = extractvalue [3 x i64] %numbers, 0
  %in_object = extractvalue [3 x i64] %numbers, 1
  %bytes = extractvalue [3 x i64] %numbers, 2
  %ours = getelementptr i8, ptr %state, i64 %in_state
  %theirs = getelementptr i8, ptr %object, i64 %in_object
  switch i32 %action, label %compare [ i32 0, label %load  i32 1, label %store ]
load:
  call void @llvm.memcpy.p0.p0.i64(ptr %ours, ptr %theirs, i64 %bytes, i1 false)
  br label %advance
store:
  call void @llvm.memcpy.p0.p0.i64(ptr %theirs, ptr %ours, i64 %bytes, i1 false)
  br label %advance
compare:
  %order = call i32 @memcmp(ptr %ours, ptr %theirs, i64 %bytes)
  %same = icmp eq i32 %order, 0
  br i1 %same, label %advance, label %done
advance:
  %next = add i64 %i, 1
  br label %test
done:
  ret i1 %finished
}

; Python keeps its cached normal in an attribute. False if that is neither None nor a float.
define internal i1 @load_gauss_next(ptr %object, ptr %state) {
entry:
  %name = call ptr @interned(i64 0, ptr @gauss_next_name)
  %cached = call ptr @PyObject_GenericGetAttr(ptr %object, ptr %name)
  %missing = icmp eq ptr %cached, null
  br i1 %missing, label %failed, label %found
failed:
  call void @PyErr_Clear()
  ret i1 false
found:
  %type.field = getelementptr i8, ptr %cached, i64 $TYPE
  %type = load ptr, ptr %type.field
  %is_float = icmp eq ptr %type, @PyFloat_Type
  %is_none = icmp eq ptr %cached, @_Py_NoneStruct
  br i1 %is_float, label %number, label %done
number:
  %flag.field = getelementptr %State, ptr %state, i64 0, i32 3
  %value.field = getelementptr %State, ptr %state, i64 0, i32 4
  %value = call double @PyFloat_AsDouble(ptr %cached)
  store i32 1, ptr %flag.field
  store double %value, ptr %value.field
  br label %done
done:
  call void @Py_DecRef(ptr %cached)
  %known = or i1 %is_float, %is_none
  ret i1 %known
}

; Fills in a state from its generator. Gives 0 if it cannot.
define i64 @load_generator(ptr %layout, ptr %object, ptr %state) {
entry:
  store %State zeroinitializer, ptr %state
  %object.field = getelementptr %State, ptr %state, i64 0, i32 1
  %layout.field = getelementptr %State, ptr %state, i64 0, i32 2
  %reseeded.field = getelementptr i8, ptr %state, i64 $RESEEDED
  store ptr %state, ptr %state
  store ptr %object, ptr %object.field
  store ptr %layout, ptr %layout.field
  store i32 0, ptr %reseeded.field
  call i1 @each_field(ptr %layout, ptr %object, ptr %state, i32 0)
  %attribute = call i1 @has_flag(ptr %layout, i64 $GAUSS_NEXT)
  br i1 %attribute, label %fetch, label %done
fetch:
  %known = call i1 @load_gauss_next(ptr %object, ptr %state)
  %status = zext i1 %known to i64
  ret i64 %status
done:
  ret i64 1
}

; NumPy fills arrays without the GIL, under this lock. Once it is seen to be free, no thread can
; start to draw until the GIL is released.
define internal i1 @lock_is_free(ptr %object) {
entry:
  %lock.name = call ptr @interned(i64 1, ptr @lock_name)
  %acquire = call ptr @interned(i64 2, ptr @acquire_name)
  %release = call ptr @interned(i64 3, ptr @release_name)
  %lock = call ptr @PyObject_GenericGetAttr(ptr %object, ptr %lock.name)
  %taken = call ptr (ptr, ptr, ...) @PyObject_CallMethodObjArgs(
    ptr %lock, ptr %acquire, ptr @_Py_FalseStruct, ptr null)
  %answered = icmp ne ptr %taken, null
  %granted = icmp ne ptr %taken, @_Py_FalseStruct
  %free = and i1 %answered, %granted
  br i1 %free, label %give_back, label %done
give_back:
  %none = call ptr (ptr, ptr, ...) @PyObject_CallMethodObjArgs(ptr %lock, ptr %release, ptr null)
  call void @Py_DecRef(ptr %none)
  br label %done
done:
  call void @PyErr_Clear()
  call void @Py_DecRef(ptr %taken)
  call void @Py_DecRef(ptr %lock)
  ret i1 %free
}

define internal i1 @is_attached(ptr %state) alwaysinline {
  %address = load ptr, ptr %state
  %attached = icmp eq ptr %address, %state
  ret i1 %attached
}

; Whether nothing has drawn from a generator since this state was loaded.
define internal i1 @is_current(ptr %state) {
entry:
  %now = alloca %State
  %before = load %State, ptr %state
  %object = extractvalue %State %before, 1
  %layout = extractvalue %State %before, 2
  %attribute = call i1 @has_flag(ptr %layout, i64 $GAUSS_NEXT)
  br i1 %attribute, label %fetch, label %fields
fetch:
  store %State zeroinitializer, ptr %now
  %known = call i1 @load_gauss_next(ptr %object, ptr %now)
  %after = load %State, ptr %now
  %flag.before = extractvalue %State %before, 3
  %flag.after = extractvalue %State %after, 3
  %value.before = extractvalue %State %before, 4
  %value.after = extractvalue %State %after, 4
  %flag.same = icmp eq i32 %flag.before, %flag.after
  %value.same = fcmp oeq double %value.before, %value.after
  %both = and i1 %flag.same, %value.same
  %unchanged = and i1 %known, %both
  ret i1 %unchanged
fields:
  %locked = call i1 @has_flag(ptr %layout, i64 $LOCKED)
  br i1 %locked, label %lock, label %compare
lock:
  %free = call i1 @lock_is_free(ptr %object)
  br i1 %free, label %compare, label %busy
busy:
  ret i1 false
compare:
  %same = call i1 @each_field(ptr %layout, ptr %object, ptr %state, i32 2)
  ret i1 %same
}

define internal void @store_generator(ptr %state, ptr %final) {
entry:
  %before = load %State, ptr %state
  %object = extractvalue %State %before, 1
  %layout = extractvalue %State %before, 2
  call i1 @each_field(ptr %layout, ptr %object, ptr %final, i32 1)
  %attribute = call i1 @has_flag(ptr %layout, i64 $GAUSS_NEXT)
  br i1 %attribute, label %cached, label %seeded
cached:
  %after = load %State, ptr %final
  %flag = extractvalue %State %after, 3
  %value = extractvalue %State %after, 4
  %float = call ptr @PyFloat_FromDouble(double %value)
  %empty = icmp eq i32 %flag, 0
  %item = select i1 %empty, ptr @_Py_NoneStruct, ptr %float
  call i32 @PyObject_SetAttrString(ptr %object, ptr @gauss_next_name, ptr %item)
  call void @Py_DecRef(ptr %float)
  ret void
seeded:
  %seed_at.field = getelementptr %Layout, ptr %layout, i64 0, i32 2
  %seed_at = load i64, ptr %seed_at.field
  %forgets = icmp ne i64 %seed_at, 0
  %reseeded.field = getelementptr i8, ptr %final, i64 $RESEEDED
  %reseeded = load i32, ptr %reseeded.field
  %was_reseeded = icmp ne i32 %reseeded, 0
  %forget = and i1 %forgets, %was_reseeded
  br i1 %forget, label %clear, label %done
clear:
  %sequence.field = getelementptr i8, ptr %object, i64 %seed_at
  %sequence = load ptr, ptr %sequence.field
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  store ptr @_Py_NoneStruct, ptr %sequence.field
  call void @Py_DecRef(ptr %sequence)
  br label %done
done:
  ret void
}

; `pairs` has each state as it was loaded and as it is now. Stores all of them, or else gives 1.
define i32 @saturate_hand_back(ptr %call, i64 %count, ptr %pairs) {
entry:
  call void @enter_python(ptr %call)
  br label %check
check:
  %i = phi i64 [ 0, %entry ], [ %i.next, %checked ]
  %pair = getelementptr [2 x ptr], ptr %pairs, i64 %i
  %state = load ptr, ptr %pair
  %attached = call i1 @is_attached(ptr %state)
  br i1 %attached, label %compare, label %checked
compare:
  %current = call i1 @is_current(ptr %state)
  br i1 %current, label %checked, label %done
checked:
  %i.next = add i64 %i, 1
  %all_checked = icmp eq i64 %i.next, %count
  br i1 %all_checked, label %next, label %check
next:
  %j = phi i64 [ 0, %checked ], [ %j.next, %stored ]
  %loaded.place = getelementptr [2 x ptr], ptr %pairs, i64 %j, i64 0
  %final.place = getelementptr [2 x ptr], ptr %pairs, i64 %j, i64 1
  %loaded = load ptr, ptr %loaded.place
  %final = load ptr, ptr %final.place
  %owned = call i1 @is_attached(ptr %loaded)
  br i1 %owned, label %store, label %stored
store:
  call void @store_generator(ptr %loaded, ptr %final)
  br label %stored
stored:
  %j.next = add i64 %j, 1
  %all_stored = icmp eq i64 %j.next, %count
  br i1 %all_stored, label %done, label %next
done:
  ; The GIL is kept, as the call is about to end.
  %status = phi i32 [ 1, %compare ], [ 0, %stored ]
  %released.field = getelementptr %Call, ptr %call, i64 0, i32 3
  store ptr null, ptr %released.field
  ret i32 %status
}
