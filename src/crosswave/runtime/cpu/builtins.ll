; Two built-in functions for Python, each several times as quick as ctypes or Python would be. They use only the
; calls and layouts that Python and NumPy keep stable for extensions. This text is compiled together with pool.ll.

%Method = type { ptr, ptr, i32, ptr }  ; the name, the code, how it takes its arguments, and a docstring
%Kernel = type { ptr, ptr, i32 }  ; the entry point, where the pool's address is, and the most groups to run alone
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, rank, shape, strides, base, dtype and flags
%Summary = type { ptr, ptr, i64, [128 x i64] }  ; data, dtype, flags, and the shape and strides of up to 64 axes

@launch.name = private constant [7 x i8] c"launch\00"
@header.name = private constant [7 x i8] c"header\00"
@launch_method = constant %Method { ptr @launch.name, ptr @launch_kernel, i32 128, ptr null }  ; METH_FASTCALL
@header_method = constant %Method { ptr @header.name, ptr @header, i32 8, ptr null }  ; METH_O

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyErr_Occurred()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyLong_AsSsize_t(ptr)
declare ptr @PyLong_FromSsize_t(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)

; Takes the groups, the packed arguments and the stream. It is bound to a tuple: a `%Kernel` as bytes, a function
; that takes over for another stream or where the pool has yet to start, and one that raises if memory ran out.
define internal ptr @launch_kernel(ptr %bound, ptr %given, i64 %given.count) nounwind {
entry:
  %objects = load { ptr, ptr, ptr }, ptr %given
  %groups.object = extractvalue { ptr, ptr, ptr } %objects, 0
  %arguments.object = extractvalue { ptr, ptr, ptr } %objects, 1
  %stream.object = extractvalue { ptr, ptr, ptr } %objects, 2
  %groups.wide = call i64 @PyLong_AsSsize_t(ptr %groups.object)
  %groups = trunc i64 %groups.wide to i32
  %arguments = call ptr @PyBytes_AsString(ptr %arguments.object)
  %stream = call i64 @PyLong_AsSsize_t(ptr %stream.object)
  %error = call ptr @PyErr_Occurred()
  %sound = icmp eq ptr %error, null
  br i1 %sound, label %decide, label %refuse
refuse:
  ret ptr null
decide:
  %kernel.object = call ptr @PyTuple_GetItem(ptr %bound, i64 0)
  %kernel.bytes = call ptr @PyBytes_AsString(ptr %kernel.object)
  %kernel = load %Kernel, ptr %kernel.bytes, align 1
  %code = extractvalue %Kernel %kernel, 0
  %pool.place = extractvalue %Kernel %kernel, 1
  %most.alone = extractvalue %Kernel %kernel, 2
  %pool = load ptr, ptr %pool.place
  %few = icmp ule i32 %groups, %most.alone
  %started = icmp ne ptr %pool, null
  %able = or i1 %few, %started
  %usual = icmp eq i64 %stream, 0
  %ready = and i1 %able, %usual
  br i1 %ready, label %run, label %pass
pass:
  %other = call ptr @PyTuple_GetItem(ptr %bound, i64 1)
  %passed = call ptr @PyObject_Vectorcall(ptr %other, ptr %given, i64 %given.count, ptr null)
  ret ptr %passed
run:
  %thread = call ptr @PyEval_SaveThread()
  br i1 %few, label %alone, label %together
alone:
  %status.alone = call i32 %code(ptr %arguments, i32 0, i32 %groups)
  br label %ran
together:
  %status.together = call i32 @launch(ptr %pool, ptr %code, ptr %arguments, i32 %groups, i32 %most.alone)
  br label %ran
ran:
  %status = phi i32 [%status.alone, %alone], [%status.together, %together]
  call void @PyEval_RestoreThread(ptr %thread)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %done, label %fail
fail:
  %complain = call ptr @PyTuple_GetItem(ptr %bound, i64 2)
  %raised = call ptr @PyObject_CallNoArgs(ptr %complain)
  ret ptr %raised
done:
  %zero = call ptr @PyLong_FromSsize_t(i64 0)
  ret ptr %zero
}

; Takes a NumPy array, and gives all of its header as bytes. It is bound to the size of what every object starts with.
define internal ptr @header(ptr %head, ptr %object) nounwind {
entry:
  %summary = alloca %Summary
  %head.bytes = call i64 @PyLong_AsSsize_t(ptr %head)
  %array = getelementptr i8, ptr %object, i64 %head.bytes
  %fields = load %Array, ptr %array
  %data = extractvalue %Array %fields, 0
  %rank = extractvalue %Array %fields, 1
  %shape = extractvalue %Array %fields, 2
  %strides = extractvalue %Array %fields, 3
  %dtype = extractvalue %Array %fields, 5
  %flags = extractvalue %Array %fields, 6
  %flags.wide = zext i32 %flags to i64
  %dtype.field = getelementptr %Summary, ptr %summary, i32 0, i32 1
  %flags.field = getelementptr %Summary, ptr %summary, i32 0, i32 2
  %shape.field = getelementptr %Summary, ptr %summary, i32 0, i32 3
  %strides.field = getelementptr i64, ptr %shape.field, i32 %rank
  %rank.wide = zext i32 %rank to i64
  %shape.bytes = mul i64 %rank.wide, 8
  store ptr %data, ptr %summary
  store ptr %dtype, ptr %dtype.field
  store i64 %flags.wide, ptr %flags.field
  call void @llvm.memcpy.p0.p0.i64(ptr %shape.field, ptr %shape, i64 %shape.bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %strides.field, ptr %strides, i64 %shape.bytes, i1 false)
  %axes.bytes = mul i64 %shape.bytes, 2
  %size = add i64 %axes.bytes, 24
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %summary, i64 %size)
  ret ptr %bytes
}
