"""Compiling for this processor and loading the result."""

import ctypes
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from crosswave.codegen import host
from crosswave.codegen.machine import emit
from crosswave.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from crosswave.errors import CompileError, Error

NAMES = {FLOAT16: "half", BFLOAT16: "bfloat", FLOAT32: "float", FLOAT64: "double"}


@pytest.fixture(params=["this system's", "LLVM's"])
def linker(request, monkeypatch):
    if request.param == "LLVM's":
        monkeypatch.setattr(host, "_HAS_OWN_LOADER", False)


@pytest.mark.parametrize("optimisation", range(4))
def test_code_runs_and_may_call_the_c_library(linker, optimisation):
    text = "define double @f(double %x) { %y = call double @llvm.cos.f64(double %x) ret double %y }"
    address = host.load_object(host.compile_object(text, optimisation)).address("f")
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(1.0) == pytest.approx(np.cos(1.0))


def test_mistakes_are_errors(linker):
    with pytest.raises(CompileError, match="expected"):
        host.compile_object("nonsense", 1)
    text = "declare void @nowhere() define void @f() { call void @nowhere() ret void }"
    with pytest.raises(Error, match=r"'nowhere'|'f'"):
        host.load_object(host.compile_object(text, 0)).address("f")
    with pytest.raises(Error, match="'absent'"):
        host.load_object(host.compile_object("define void @f() { ret void }", 0)).address("absent")


def test_code_has_data_of_its_own_and_takes_addresses(linker):
    text = """
    @calls = internal global i32 0
    @step = global i32 -5
    @table = global [2 x ptr] [ptr @step, ptr @abs]
    declare i32 @abs(i32)
    define i32 @f() {
      %step.address = load ptr, ptr @table
      %function = load ptr, ptr getelementptr (ptr, ptr @table, i32 1)
      %step = load i32, ptr %step.address
      %size = call i32 %function(i32 %step)
      %before = atomicrmw add ptr @calls, i32 %size monotonic
      ret i32 %before
    }"""
    function = ctypes.CFUNCTYPE(ctypes.c_int32)(host.load_object(host.compile_object(text, 1)).address("f"))
    assert [function() for _ in range(3)] == [0, 5, 10]


def near_every_half(half, dtype):
    """Every value of a half type, the midpoints between neighbours, and the numbers next to those."""
    exact = np.arange(2**16, dtype=np.uint16).view(half).astype(np.float64)
    midpoints = ((exact[:-1] + exact[1:]) / 2).astype(dtype)
    extremes = np.array([65519.99, 65520, 1e30, -1e-30, np.finfo(dtype).max], dtype)
    beside = [np.nextafter(midpoints, dtype.type(limit)) for limit in (-np.inf, np.inf)]
    return np.concatenate([exact.astype(dtype), midpoints, extremes, *beside])


@pytest.mark.parametrize(
    ("source", "result"),
    [(FLOAT16, FLOAT32), (FLOAT32, FLOAT16), (FLOAT64, FLOAT16), (FLOAT32, BFLOAT16)],
    ids=str,
)
@np.errstate(all="ignore")
def test_conversions_that_the_processor_lacks(linker, source, result):
    narrows = result.itemsize == 2
    text = f"""
    define void @convert(ptr %from, ptr %to, i64 %count) {{
    entry:
      br label %each
    each:
      %index = phi i64 [0, %entry], [%next, %each]
      %source = getelementptr {NAMES[source]}, ptr %from, i64 %index
      %result = getelementptr {NAMES[result]}, ptr %to, i64 %index
      %before = load {NAMES[source]}, ptr %source
      %after = {"fptrunc" if narrows else "fpext"} {NAMES[source]} %before to {NAMES[result]}
      store {NAMES[result]} %after, ptr %result
      %next = add i64 %index, 1
      %more = icmp ult i64 %next, %count
      br i1 %more, label %each, label %done
    done:
      ret void
    }}"""
    oldest = "x86-64" if platform.machine() == "x86_64" else "generic"
    code = host.load_object(
        emit(text, host.host_machine()._replace(processor=oldest, features="", optimisation=1))
    )
    convert = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(
        code.address("convert")
    )
    before = near_every_half(result, source) if narrows else np.arange(2**16, dtype=np.uint16).view(source)
    after = np.ones(before.shape, result)
    convert(before.ctypes.data, after.ctypes.data, before.size)
    expected = before.astype(result)
    np.testing.assert_array_equal(after.astype(np.float64), expected.astype(np.float64))
    np.testing.assert_array_equal(np.signbit(after), np.signbit(expected))


LOADING_BETWEEN_LARGE_MAPPINGS = """
import ctypes, mmap
from crosswave.codegen import host

image = host.compile_object('''
    @table = internal constant [2 x i32] [i32 5, i32 7]
    define i32 @f(i32 %i) { %p = getelementptr i32, ptr @table, i32 %i  %x = load i32, ptr %p  ret i32 %x }
''', 0)
kept = []
for _ in range(600):
    # A hole of one page, with three gibibytes below it.
    hole = mmap.mmap(-1, mmap.PAGESIZE)
    kept.append(mmap.mmap(-1, 3 << 30, flags=mmap.MAP_PRIVATE, prot=0))
    hole.close()
    assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(host.load_object(image).address("f"))(1) == 7
"""


def test_code_reaches_its_constants_however_fragmented_the_address_space():
    result = subprocess.run(
        [sys.executable, "-c", LOADING_BETWEEN_LARGE_MAPPINGS], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not host._HAS_OWN_LOADER, reason="LLVM links the code on this system")
def test_kernels_compile_and_run_with_no_llvm_in_the_process(tmp_path):
    script = """
import sys, crosswave as cw
print(float(cw.ones(9, device="cpu").sum()), "llvmlite.binding" in sys.modules)
"""
    environment = os.environ | {"CROSSWAVE_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["9.0", "False"]
