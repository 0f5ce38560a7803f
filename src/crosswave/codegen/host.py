"""Compiles for this processor, and loads the result into this process."""

import itertools
import os
import platform
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from crosswave.codegen import cache as disk_cache
from crosswave.codegen.machine import HOST, Machine, describe_host
from crosswave.errors import CompileError, UnknownNameError
from crosswave.targets.host import host_processor

_REMEDY = "This is a fault in Crosswave; please report it with the kernel."
_HAS_OWN_LOADER = sys.platform == "linux" and platform.machine() == "x86_64"

_lock = threading.RLock()
_library_numbers = itertools.count()
if sys.platform != "win32":
    # A child must not inherit LLVM halfway through another thread's call.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def host_machine() -> Machine:
    """It loads LLVM into this process."""
    with _lock:
        return describe_host()


def compile_object(llvm_ir: str, optimisation: int) -> bytes:
    """An object file for this processor, optimised at a level from 0 to 3."""
    from crosswave.codegen import worker

    return worker.emit(llvm_ir, HOST._replace(optimisation=optimisation))


def cached_object(llvm_ir: str, optimisation: int) -> bytes:
    """`compile_object`, through the disk cache."""
    import llvmlite

    key = (llvm_ir, str(optimisation), host_processor().identity, llvmlite.__version__)
    return disk_cache.fetch(key, lambda: compile_object(llvm_ir, optimisation))


class LoadedObject:
    """Code that stays in this process for good."""

    def __init__(self, image: bytes) -> None:
        from crosswave.codegen import loader

        self._symbols = loader.load(image, _find_symbol)

    def address(self, symbol: str) -> int:
        if symbol not in self._symbols:
            raise UnknownNameError(f"cannot find {symbol!r} in the compiled code")
        return self._symbols[symbol]


class LinkedObject:
    """The same by LLVM's linker, which knows every system's object files."""

    _library: str

    def __init__(self, image: bytes, needs_conversions: bool) -> None:
        import llvmlite.binding as llvm

        with _lock:
            builder = llvm.JITLibraryBuilder().add_object_img(image)
            if needs_conversions:
                builder.add_jit_library(_linked_conversions()._library)
            self._library = f"crosswave{next(_library_numbers)}"
            try:
                builder.add_current_process().link(_jit(), self._library).detach()
            except RuntimeError as error:
                raise CompileError(f"cannot load compiled code: {error}", _REMEDY) from None

    def address(self, symbol: str) -> int:
        with _lock:
            try:
                tracker = _jit().lookup(self._library, symbol)
            except RuntimeError as error:
                raise UnknownNameError(f"cannot find {symbol!r} in the compiled code: {error}") from None
            tracker.detach()
            return tracker[symbol]


def load_object(image: bytes) -> LoadedObject | LinkedObject:
    """Link an object file from `compile_object` against the C library."""
    if _HAS_OWN_LOADER:
        return LoadedObject(image)
    return LinkedObject(image, needs_conversions=b"__trunc" in image or b"__extend" in image)


def _find_symbol(name: str) -> int:
    from crosswave.codegen.loader import process_symbol

    if name.startswith(("__trunc", "__extend")):
        return _loaded_conversions().address(name)
    if (address := process_symbol(name)) is None:
        raise CompileError(f"compiled code calls {name!r}, which this process lacks", _REMEDY)
    return address


def _conversions() -> bytes:
    """The library that LLVM calls where the processor cannot convert a half type. A process may lack one."""
    return cached_object(Path(__file__).with_name("conversions.ll").read_text(), 1)


@cache
def _loaded_conversions() -> LoadedObject:
    return LoadedObject(_conversions())


@cache
def _linked_conversions() -> LinkedObject:
    return LinkedObject(_conversions(), needs_conversions=False)


@cache
def _jit() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section by itself, and aborts if a large array leaves two over 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
