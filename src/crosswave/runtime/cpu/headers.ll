; A built-in function for Python, which gives all of a NumPy array's header as bytes. To read the same from Python
; takes five times as long. The layouts and the calls are those that Python and NumPy keep stable for extensions.

%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, rank, shape, strides, base, dtype and flags
%Summary = type { ptr, ptr, i64, [128 x i64] }  ; data, dtype, flags, and the shape and strides of up to 64 axes

@name = private constant [7 x i8] c"header\00"
@definition = private constant { ptr, ptr, i32, ptr } { ptr @name, ptr @header, i32 8, ptr null }  ; 8: one argument

declare ptr @PyCFunction_NewEx(ptr, ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare i64 @PyLong_AsSsize_t(ptr)

; It is given the size of what every object starts with, as a Python int.
define ptr @create_reader(ptr %head) nounwind {
  %reader = call ptr @PyCFunction_NewEx(ptr @definition, ptr %head, ptr null)
  ret ptr %reader
}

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
