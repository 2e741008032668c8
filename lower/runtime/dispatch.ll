; The way in from Python: an interpreter for the tables that `table.py` builds.
;
; A table checks a call's arguments, runs generated code and builds the result, as straight-line
; steps on word-sized registers. Registers below 0 own a reference, register 0 has the keywords'
; names, and the arguments follow it.

; the table's length in bytes, positional arguments, keywords, owning registers, all registers;
; then the registers' first values, then the steps
%Table = type { i64, i64, i64, i64, i64, [0 x i64] }
; operation, destination, five operands
%Step = type [7 x i32]
; NumPy's PyArrayObject: references, type, data, rank, shape, strides, base, dtype, flags
%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }

@PyExc_Exception = external global ptr
@PyExc_OSError = external global ptr
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()
declare i8 @PyArray_EquivTypes(ptr, ptr)

; A METH_FASTCALL | METH_KEYWORDS function. `self` holds the tables, the fallback, the exception
; GaveWay, the function to call after that, and what the tables point at.
@dispatch_name = private constant [9 x i8] c"dispatch\00"
@dispatch_method = global { ptr, ptr, i32, ptr } { ptr @dispatch_name, ptr @dispatch, i32 130, ptr null }

define internal ptr @dispatch(ptr %self, ptr %args, i64 %positional, ptr %names) {
entry:
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %tables = call ptr @PyBytes_AsString(ptr %bytes)
  %unnamed = icmp eq ptr %names, null
  br i1 %unnamed, label %start, label %count
count:
  %size.field = getelementptr i64, ptr %names, i64 2
  %size = load i64, ptr %size.field
  br label %start
start:
  %keywords = phi i64 [ 0, %entry ], [ %size, %count ]
  %arguments = add i64 %positional, %keywords
  br label %next
next:
  %table = phi ptr [ %tables, %start ], [ %following, %compare ], [ %following, %try ]
  %length = load i64, ptr %table
  %exhausted = icmp eq i64 %length, 0
  br i1 %exhausted, label %fall_back, label %compare
compare:
  %following = getelementptr i8, ptr %table, i64 %length
  %header = load %Table, ptr %table
  %positional.wanted = extractvalue %Table %header, 1
  %keywords.wanted = extractvalue %Table %header, 2
  %positional.same = icmp eq i64 %positional, %positional.wanted
  %keywords.same = icmp eq i64 %keywords, %keywords.wanted
  %candidate = and i1 %positional.same, %keywords.same
  br i1 %candidate, label %try, label %next
try:
  %result = call ptr @interpret(ptr %table, ptr %args, i64 %arguments, ptr %names)
  %missed = icmp eq ptr %result, inttoptr (i64 1 to ptr)
  br i1 %missed, label %next, label %ran
ran:
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %classify, label %done
classify:
  %gave_way = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %matches = call i32 @PyErr_ExceptionMatches(ptr %gave_way)
  %other = icmp eq i32 %matches, 0
  br i1 %other, label %done, label %give_way
give_way:
  call void @PyErr_Clear()
  br label %fall_back
done:
  ret ptr %result
fall_back:
  %which = phi i64 [ 1, %next ], [ 3, %give_way ]
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 %which)
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %positional, ptr %names)
  ret ptr %answer
}

define internal ptr @register(ptr %registers, ptr %step, i64 %field) alwaysinline {
  %place = getelementptr i32, ptr %step, i64 %field
  %number = load i32, ptr %place
  %address = getelementptr i64, ptr %registers, i32 %number
  ret ptr %address
}

; The result; null with an exception; or 1 if the table is not for this call.
define internal ptr @interpret(ptr %table, ptr %args, i64 %arguments, ptr %names) noinline {
entry:
  %header = load %Table, ptr %table
  %owning = extractvalue %Table %header, 3
  %count = extractvalue %Table %header, 4
  %image = getelementptr %Table, ptr %table, i64 0, i32 5
  %steps = getelementptr i64, ptr %image, i64 %count
  %frame = alloca i64, i64 %count, align 16
  %frame.bytes = mul i64 %count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %image, i64 %frame.bytes, i1 false)
  %registers = getelementptr i64, ptr %frame, i64 %owning
  store ptr %names, ptr %registers
  br label %copy
copy:
  %copied = phi i64 [ 0, %entry ], [ %copied.next, %copy_one ]
  %all = icmp eq i64 %copied, %arguments
  br i1 %all, label %fetch, label %copy_one
copy_one:
  %copied.next = add i64 %copied, 1
  %from = getelementptr ptr, ptr %args, i64 %copied
  %to = getelementptr ptr, ptr %registers, i64 %copied.next
  %argument = load ptr, ptr %from
  store ptr %argument, ptr %to
  br label %copy
fetch:
  %step = phi ptr [ %steps, %copy ], [ %step.next, %assign ], [ %step.next, %guard ],
    [ %step.next, %need ]
  %step.next = getelementptr %Step, ptr %step, i64 1
  %operation = load i32, ptr %step
  %x.at = call ptr @register(ptr %registers, ptr %step, i64 2)
  %y.at = call ptr @register(ptr %registers, ptr %step, i64 3)
  %z.at = call ptr @register(ptr %registers, ptr %step, i64 4)
  %x = load i64, ptr %x.at
  %y = load i64, ptr %y.at
  %z = load i64, ptr %z.at
  %object = inttoptr i64 %x to ptr
  %field = getelementptr i8, ptr %object, i64 %y
  switch i32 %operation, label %return [
    i32 1, label %same     i32 2, label %differ  i32 3, label %at_least  i32 4, label %holds
    i32 5, label %array    i32 6, label %need    i32 7, label %load      i32 8, label %copy_word
    i32 9, label %address  i32 10, label %add    i32 11, label %multiply i32 12, label %floor
    i32 13, label %minimum i32 14, label %mask   i32 15, label %call ]

same:
  %is_same = icmp eq i64 %x, %y
  br label %guard
differ:
  %differs = icmp ne i64 %x, %y
  br label %guard
at_least:
  %is_at_least = icmp sge i64 %x, %y
  br label %guard
holds:
  %held = load i64, ptr %field
  %is_held = icmp eq i64 %held, %z
  br label %guard
array:
  %is_array = call i1 @is_array(ptr %object, i64 %y, i64 %z)
  br label %guard
guard:
  %passed = phi i1 [ %is_same, %same ], [ %differs, %differ ], [ %is_at_least, %at_least ],
    [ %is_held, %holds ], [ %is_array, %array ]
  br i1 %passed, label %fetch, label %miss
need:
  %failed = icmp eq i64 %x, 0
  br i1 %failed, label %leave, label %fetch

load:
  %loaded = load i64, ptr %field
  br label %assign
copy_word:
  br label %assign
address:
  %location = ptrtoint ptr %x.at to i64
  br label %assign
add:
  %added = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %x, i64 %y)
  %sum = extractvalue { i64, i1 } %added, 0
  %sum.wrapped = extractvalue { i64, i1 } %added, 1
  br i1 %sum.wrapped, label %miss, label %assign
multiply:
  %multiplied = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  %product = extractvalue { i64, i1 } %multiplied, 0
  %product.wrapped = extractvalue { i64, i1 } %multiplied, 1
  br i1 %product.wrapped, label %miss, label %assign
floor:
  %divisor = call i64 @llvm.smax.i64(i64 %y, i64 1)
  %truncated = sdiv i64 %x, %divisor
  %remainder = srem i64 %x, %divisor
  %borrow = ashr i64 %remainder, 63
  %quotient = add i64 %truncated, %borrow
  br label %assign
minimum:
  %least = call i64 @llvm.smin.i64(i64 %x, i64 %y)
  br label %assign
mask:
  %masked = and i64 %x, %y
  br label %assign
call:
  %v.at = call ptr @register(ptr %registers, ptr %step, i64 5)
  %w.at = call ptr @register(ptr %registers, ptr %step, i64 6)
  %v = load i64, ptr %v.at
  %w = load i64, ptr %w.at
  %returned = call i64 %object(i64 %y, i64 %z, i64 %v, i64 %w)
  br label %assign
assign:
  %value = phi i64 [ %loaded, %load ], [ %x, %copy_word ], [ %location, %address ], [ %sum, %add ],
    [ %product, %multiply ], [ %quotient, %floor ], [ %least, %minimum ], [ %masked, %mask ],
    [ %returned, %call ]
  %destination = call ptr @register(ptr %registers, ptr %step, i64 1)
  store i64 %value, ptr %destination
  br label %fetch

return:
  call void @Py_IncRef(ptr %object)
  br label %leave
miss:
  ; A failed look-up is a miss, and Python's path will meet it again. Ctrl-C is not,
  ; and neither is the TimeoutError of a signal handler, which is an OSError.
  %error = call ptr @PyErr_Occurred()
  %quiet = icmp eq ptr %error, null
  br i1 %quiet, label %leave, label %classify
classify:
  %exception = load ptr, ptr @PyExc_Exception
  %matches = call i32 @PyErr_ExceptionMatches(ptr %exception)
  %system = load ptr, ptr @PyExc_OSError
  %timeout = call i32 @PyErr_ExceptionMatches(ptr %system)
  %urgent = icmp eq i32 %matches, %timeout
  br i1 %urgent, label %leave, label %forget
forget:
  call void @PyErr_Clear()
  br label %leave
leave:
  %result = phi ptr [ %object, %return ], [ null, %need ], [ null, %classify ],
    [ inttoptr (i64 1 to ptr), %miss ], [ inttoptr (i64 1 to ptr), %forget ]
  br label %release
release:
  %released = phi i64 [ 0, %leave ], [ %released.next, %release_one ]
  %none = icmp eq i64 %released, %owning
  br i1 %none, label %done, label %release_one
release_one:
  %owner = getelementptr ptr, ptr %frame, i64 %released
  %owned = load ptr, ptr %owner
  call void @Py_DecRef(ptr %owned)
  %released.next = add i64 %released, 1
  br label %release
done:
  ret ptr %result
}

; Whether an object is exactly an ndarray of this dtype. `form` has the rank in its low half, and
; in its high half the flags that must be set.
define internal i1 @is_array(ptr %object, i64 %dtype.word, i64 %form) alwaysinline {
entry:
  %type.field = getelementptr %Array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.field
  %exact = icmp eq ptr %type, @PyArray_Type
  br i1 %exact, label %layout, label %done
layout:
  %array = load %Array, ptr %object
  %rank = extractvalue %Array %array, 3
  %flags = extractvalue %Array %array, 8
  %rank.wanted = trunc i64 %form to i32
  %high = lshr i64 %form, 32
  %flags.wanted = trunc i64 %high to i32
  %flags.set = and i32 %flags, %flags.wanted
  %rank.same = icmp eq i32 %rank, %rank.wanted
  %flags.same = icmp eq i32 %flags.set, %flags.wanted
  %fits = and i1 %rank.same, %flags.same
  br i1 %fits, label %identical, label %done
identical:
  %dtype = extractvalue %Array %array, 7
  %dtype.wanted = inttoptr i64 %dtype.word to ptr
  %same = icmp eq ptr %dtype, %dtype.wanted
  br i1 %same, label %done, label %equivalent
equivalent: ; an unpickled array has an equal dtype at another address
  %answer = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %dtype.wanted)
  %equal = icmp ne i8 %answer, 0
  br label %done
done:
  %result = phi i1 [ false, %entry ], [ false, %layout ], [ true, %identical ], [ %equal, %equivalent ]
  ret i1 %result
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
