; One call of generated code, and the ways back into Python during it.
;
; An exception stays in the calling thread's Python state while the code unwinds.

; 0 scratch slots, 1 the outputs' objects, 2 callbacks, 3 the Python state while the GIL is
; released, 4 the calling thread, 5 when signals were last handled, 6 whether a handler raised
%Call = type { ptr, ptr, ptr, ptr, i64, i64, i64 }
; What `executable.py` lays out: entry point, callbacks, slots, whether to release the GIL
%Launch = type { ptr, ptr, i64, i64 }

@host_method = private constant [5 x i8] c"host\00"
@output_method = private constant [7 x i8] c"output\00"
@fail_method = private constant [5 x i8] c"fail\00"
@two_words = private constant [3 x i8] c"nn\00"
@three_words = private constant [4 x i8] c"nnn\00"

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare i32 @PyErr_CheckSignals()

define internal void @leave_python(ptr %call) alwaysinline {
  %field = getelementptr %Call, ptr %call, i64 0, i32 3
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %field
  ret void
}

define internal void @enter_python(ptr %call) alwaysinline {
entry:
  %field = getelementptr %Call, ptr %call, i64 0, i32 3
  %state = load ptr, ptr %field
  %inside = icmp eq ptr %state, null
  br i1 %inside, label %done, label %restore
restore:
  call void @PyEval_RestoreThread(ptr %state)
  br label %done
done:
  ret void
}

; Runs the code. Gives 1, or 0 with an exception.
define i64 @launch(ptr %description, ptr %arrays, ptr %sizes, ptr %outputs) {
entry:
  %call = alloca %Call
  %launch = load %Launch, ptr %description
  %run = extractvalue %Launch %launch, 0
  %callbacks = extractvalue %Launch %launch, 1
  %slot_count = extractvalue %Launch %launch, 2
  %long = extractvalue %Launch %launch, 3
  %slots = alloca ptr, i64 %slot_count
  %thread = call i64 @os.thread()
  %call.0 = insertvalue %Call zeroinitializer, ptr %slots, 0
  %call.1 = insertvalue %Call %call.0, ptr %outputs, 1
  %call.2 = insertvalue %Call %call.1, ptr %callbacks, 2
  %call.3 = insertvalue %Call %call.2, i64 %thread, 4
  store %Call %call.3, ptr %call
  %slot_bytes = mul i64 %slot_count, 8
  call void @llvm.memset.p0.i64(ptr %slots, i8 0, i64 %slot_bytes, i1 false)
  %brief = icmp eq i64 %long, 0
  br i1 %brief, label %go, label %release
release:
  call void @leave_python(ptr %call)
  br label %go
go:
  %status = call i32 %run(ptr %arrays, ptr %sizes, ptr %call)
  call void @release_scratch(ptr %slots, i64 %slot_count)
  call void @enter_python(ptr %call)
  switch i32 %status, label %raise [ i32 0, label %succeeded  i32 $HOST_ERROR, label %raised ]
succeeded:
  ret i64 1
raise:
  %code = sext i32 %status to i64
  call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %callbacks, ptr @fail_method, ptr @two_words, i64 %code, ptr %sizes)
  br label %raised
raised:
  ret i64 0
}

define i32 @saturate_host(ptr %call, i64 %k, ptr %arrays, ptr %sizes) {
  call void @enter_python(ptr %call)
  %callbacks.field = getelementptr %Call, ptr %call, i64 0, i32 2
  %callbacks = load ptr, ptr %callbacks.field
  %result = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %callbacks, ptr @host_method, ptr @three_words, i64 %k, ptr %arrays, ptr %sizes)
  call void @Py_DecRef(ptr %result)
  call void @leave_python(ptr %call)
  %raised = icmp eq ptr %result, null
  %status = sext i1 %raised to i32
  ret i32 %status
}

define ptr @saturate_output(ptr %call, i64 %k, ptr %sizes) {
entry:
  call void @enter_python(ptr %call)
  %callbacks.field = getelementptr %Call, ptr %call, i64 0, i32 2
  %callbacks = load ptr, ptr %callbacks.field
  %array = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %callbacks, ptr @output_method, ptr @two_words, i64 %k, ptr %sizes)
  %raised = icmp eq ptr %array, null
  br i1 %raised, label %done, label %record
record:
  %field = getelementptr %Call, ptr %call, i64 0, i32 1
  %outputs = load ptr, ptr %field
  %place = getelementptr ptr, ptr %outputs, i64 %k
  %earlier = load ptr, ptr %place
  store ptr %array, ptr %place
  call void @Py_DecRef(ptr %earlier)
  %data.field = getelementptr i8, ptr %array, i64 $DATA
  %data = load ptr, ptr %data.field
  br label %done
done:
  %result = phi ptr [ null, %entry ], [ %data, %record ]
  call void @leave_python(ptr %call)
  ret ptr %result
}

; Handlers run every 100 ms: a busy Python thread may keep the GIL for 5 ms each time it is asked.
; The first poll only starts the clock, and releases the GIL if the call was expected to be brief.
define i32 @saturate_interrupted(ptr %call) {
entry:
  %state.field = getelementptr %Call, ptr %call, i64 0, i32 3
  %thread.field = getelementptr %Call, ptr %call, i64 0, i32 4
  %time.field = getelementptr %Call, ptr %call, i64 0, i32 5
  %raised.field = getelementptr %Call, ptr %call, i64 0, i32 6
  %raised = load atomic i32, ptr %raised.field monotonic, align 8
  %caller = load i64, ptr %thread.field
  %thread = call i64 @os.thread()
  %worker = icmp ne i64 %thread, %caller
  %already = icmp ne i32 %raised, 0
  %settled = or i1 %worker, %already
  br i1 %settled, label %unchanged, label %clock
clock:
  %now = call i64 @os.nanoseconds()
  %last = load i64, ptr %time.field
  %first = icmp eq i64 %last, 0
  br i1 %first, label %start, label %compare
start:
  store i64 %now, ptr %time.field
  %state = load ptr, ptr %state.field
  %holding = icmp eq ptr %state, null
  br i1 %holding, label %handle, label %unchanged
compare:
  %elapsed = sub i64 %now, %last
  %due = icmp ugt i64 %elapsed, 100000000
  br i1 %due, label %handle, label %unchanged
handle:
  store i64 %now, ptr %time.field
  call void @enter_python(ptr %call)
  %status = call i32 @PyErr_CheckSignals()
  call void @leave_python(ptr %call)
  store atomic i32 %status, ptr %raised.field monotonic, align 8
  ret i32 %status
unchanged:
  ret i32 %raised
}
