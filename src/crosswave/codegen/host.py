"""Compiles for this processor, and loads the result into this process."""

import itertools
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from crosswave.codegen import cache as disk_cache
from crosswave.codegen.machine import Machine, emit
from crosswave.errors import CompileError, UnknownNameError
from crosswave.targets.host import host_processor

_REMEDY = "This is a fault in Crosswave; please report it with the kernel."

_lock = threading.RLock()
_library_numbers = itertools.count()
if sys.platform != "win32":
    # A child must not inherit LLVM halfway through another thread's call.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def host_machine() -> Machine:
    import llvmlite.binding as llvm

    with _lock:
        features = llvm.get_host_cpu_features()
        # AVX512-BF16 and AVX-NE-CONVERT would round to bfloat16 with an instruction that flushes subnormals.
        features.update({name: False for name in ("avx512bf16", "avxneconvert") if name in features})
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten())


def compile_object(llvm_ir: str, optimisation: int) -> bytes:
    """An object file for this processor, optimised at a level from 0 to 3."""
    with _lock:
        try:
            return emit(llvm_ir, host_machine(), optimisation)
        except RuntimeError as error:
            raise CompileError(f"LLVM refused the generated code: {error}", _REMEDY) from None


def cached_object(llvm_ir: str, optimisation: int) -> bytes:
    """`compile_object`, through the disk cache."""
    import llvmlite

    key = (llvm_ir, str(optimisation), host_processor().identity, llvmlite.__version__)
    return disk_cache.fetch(key, lambda: compile_object(llvm_ir, optimisation))


class LoadedObject:
    """Code that stays in this process for good."""

    def __init__(self, library: str) -> None:
        self._library = library

    def address(self, symbol: str) -> int:
        with _lock:
            try:
                tracker = _jit().lookup(self._library, symbol)
            except RuntimeError as error:
                raise UnknownNameError(f"cannot find {symbol!r} in the compiled code: {error}") from None
            tracker.detach()
            return tracker[symbol]


def load_object(image: bytes) -> LoadedObject:
    """Link an object file from `compile_object` against the C library."""
    needs_conversions = b"__trunc" in image or b"__extend" in image
    with _lock:
        return LoadedObject(_link(image, _conversions if needs_conversions else None))


def load_source(path: Path) -> LoadedObject:
    """Compile and link one of the package's own files of LLVM IR."""
    return load_object(cached_object(path.read_text(), 1))


@cache
def _jit() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section by itself, and aborts if a large array leaves two over 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _link(image: bytes, dependency: Callable[[], str] | None = None) -> str:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(image)
    if dependency:
        builder.add_jit_library(dependency())
    name = f"crosswave{next(_library_numbers)}"
    try:
        builder.add_current_process().link(_jit(), name).detach()
    except RuntimeError as error:
        raise CompileError(f"cannot load compiled code: {error}", _REMEDY) from None
    return name


@cache
def _conversions() -> str:
    """The library that LLVM calls where the processor cannot convert a half type. A process may lack one."""
    return _link(cached_object(Path(__file__).with_name("conversions.ll").read_text(), 1))
