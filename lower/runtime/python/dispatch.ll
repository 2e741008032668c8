; The way in from Python: an interpreter for the tables that `table.py` builds.
;
; A table checks a call's arguments, runs generated code and builds the result, as straight-line
; steps on word-sized registers. Registers below 0 own a reference, register 0 has the keywords'
; names, and the arguments follow it.

; the table's length in bytes, positional arguments, keywords, owning registers, all registers;
; then the registers' first values, then the steps
%Table = type { i64, i64, i64, i64, i64, [0 x i64] }
; opcode, destination, operands
%Step = type { i32, i32, [$OPERANDS x i32] }

@PyExc_Exception = external global ptr
@PyExc_OSError = external global ptr
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()

; A METH_FASTCALL | METH_KEYWORDS function. `self` holds the tables, the fallback, the exception
; GaveWay, the function to call after that, and what the tables point at.
@dispatch_name = private constant [9 x i8] c"dispatch\00"
@dispatch_method = global { ptr, ptr, i32, ptr } {
  ptr @dispatch_name, ptr @dispatch, i32 $FASTCALL_WITH_KEYWORDS, ptr null }

define internal ptr @dispatch(ptr %self, ptr %args, i64 %positional, ptr %names) {
entry:
  %bytes = call ptr @tuple_item(ptr %self, i64 0)
  %tables = getelementptr i8, ptr %bytes, i64 $BYTES_DATA
  %unnamed = icmp eq ptr %names, null
  br i1 %unnamed, label %start, label %count
count:
  %size.field = getelementptr i8, ptr %names, i64 $LENGTH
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
  %gave_way = call ptr @tuple_item(ptr %self, i64 2)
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
  %fallback = call ptr @tuple_item(ptr %self, i64 %which)
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %positional, ptr %names)
  ret ptr %answer
}

; The loader sets it, so that one object file serves every version of Python.
@tuple_items = global i64 0

define internal ptr @tuple_item(ptr %tuple, i64 %i) alwaysinline {
  %offset = load i64, ptr @tuple_items
  %items = getelementptr i8, ptr %tuple, i64 %offset
  %place = getelementptr ptr, ptr %items, i64 %i
  %item = load ptr, ptr %place
  ret ptr %item
}

define internal i64 @operand(ptr %registers, ptr %step, i64 %field) alwaysinline {
  %place = call ptr @register(ptr %registers, ptr %step, i64 %field)
  %value = load i64, ptr %place
  ret i64 %value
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
  %step = phi ptr [ %steps, %copy ], [ %step.next, %advance ]
  %operation = load i32, ptr %step
  %x.at = call ptr @register(ptr %registers, ptr %step, i64 2)
  %y.at = call ptr @register(ptr %registers, ptr %step, i64 3)
  %z.at = call ptr @register(ptr %registers, ptr %step, i64 4)
  %x = load i64, ptr %x.at
  %y = load i64, ptr %y.at
  %z = load i64, ptr %z.at
  %object = inttoptr i64 %x to ptr
  %field = getelementptr i8, ptr %object, i64 %y
  switch i32 %operation, label %op.return [ $OPCODE_CASES ]

op.same:
  %is_same = icmp eq i64 %x, %y
  br i1 %is_same, label %advance, label %miss
op.differ:
  %differs = icmp ne i64 %x, %y
  br i1 %differs, label %advance, label %miss
op.at_least:
  %is_at_least = icmp sge i64 %x, %y
  br i1 %is_at_least, label %advance, label %miss
op.holds:
  %held = load i64, ptr %field
  %is_held = icmp eq i64 %held, %z
  br i1 %is_held, label %advance, label %miss
op.entry:
  %version = call i64 @operand(ptr %registers, ptr %step, i64 5)
  %has_entry = call i1 @has_entry(ptr %object, i64 %y, i64 %z, i64 %version)
  br i1 %has_entry, label %advance, label %miss

op.load:
  %loaded = load i64, ptr %field
  br label %assign
op.field:
  %stored = load i64, ptr %field
  %unset = icmp eq i64 %stored, 0
  %member = select i1 %unset, i64 %z, i64 %stored
  %member.object = inttoptr i64 %member to ptr
  call void @Py_IncRef(ptr %member.object)
  br label %assign
op.array:
  %sizes = call i64 @operand(ptr %registers, ptr %step, i64 5)
  %is_array = call i1 @is_array(ptr %object, i64 %y, i64 %z, i64 %sizes)
  br i1 %is_array, label %array_data, label %miss
array_data:
  %data.field = getelementptr i8, ptr %object, i64 $DATA
  %data = load i64, ptr %data.field
  br label %assign
op.copy:
  br label %assign
op.address:
  %location = ptrtoint ptr %x.at to i64
  br label %assign
op.add:
  %added = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %x, i64 %y)
  %sum = extractvalue { i64, i1 } %added, 0
  %sum.wrapped = extractvalue { i64, i1 } %added, 1
  br i1 %sum.wrapped, label %miss, label %assign
op.multiply:
  %multiplied = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  %product = extractvalue { i64, i1 } %multiplied, 0
  %product.wrapped = extractvalue { i64, i1 } %multiplied, 1
  br i1 %product.wrapped, label %miss, label %assign
op.floor:
  %divisor = call i64 @llvm.smax.i64(i64 %y, i64 1)
  %truncated = sdiv i64 %x, %divisor
  %remainder = srem i64 %x, %divisor
  %borrow = ashr i64 %remainder, 63
  %quotient = add i64 %truncated, %borrow
  br label %assign
op.minimum:
  %least = call i64 @llvm.smin.i64(i64 %x, i64 %y)
  br label %assign
op.mask:
  %masked = and i64 %x, %y
  br label %assign
op.call:
  %returned = call i64 @call_step(ptr %registers, ptr %step, ptr %object, i64 %y, i64 %z)
  br label %assign
op.call_or_miss:
  %found = call i64 @call_step(ptr %registers, ptr %step, ptr %object, i64 %y, i64 %z)
  %not_found = icmp eq i64 %found, 0
  br i1 %not_found, label %miss, label %assign
op.call_or_raise:
  %made = call i64 @call_step(ptr %registers, ptr %step, ptr %object, i64 %y, i64 %z)
  %not_made = icmp eq i64 %made, 0
  br i1 %not_made, label %raise, label %assign
assign:
  %value = phi i64 [ %loaded, %op.load ], [ %member, %op.field ], [ %data, %array_data ],
    [ %x, %op.copy ], [ %location, %op.address ], [ %sum, %op.add ], [ %product, %op.multiply ],
    [ %quotient, %op.floor ], [ %least, %op.minimum ], [ %masked, %op.mask ],
    [ %returned, %op.call ], [ %found, %op.call_or_miss ], [ %made, %op.call_or_raise ]
  %destination = call ptr @register(ptr %registers, ptr %step, i64 1)
  store i64 %value, ptr %destination
  br label %advance
advance:
  %step.next = getelementptr %Step, ptr %step, i64 1
  br label %fetch

op.return:
  call void @Py_IncRef(ptr %object)
  br label %leave
raise:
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
  %result = phi ptr [ %object, %op.return ], [ null, %raise ], [ null, %classify ],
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

define internal i64 @call_step(ptr %registers, ptr %step, ptr %function, i64 %y, i64 %z) alwaysinline {
  %v = call i64 @operand(ptr %registers, ptr %step, i64 5)
  %w = call i64 @operand(ptr %registers, ptr %step, i64 6)
  %result = call i64 %function(i64 %y, i64 %z, i64 %v, i64 %w)
  ret i64 %result
}
