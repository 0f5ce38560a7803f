"""Spreads the groups of a launch over the cores. The threads' own code is in pool.ll."""

import os
import sys
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int32, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

from crosswave.codegen import host
from crosswave.errors import ArgumentError
from crosswave.targets.host import host_processor


def thread_count() -> int:
    """How many threads share a launch, the launching one included."""
    setting = os.environ.get("CROSSWAVE_CPU_THREADS")
    if not setting:
        return host_processor().cores
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentError(
            f"CROSSWAVE_CPU_THREADS is {setting!r}; set it to a positive whole number, or unset it"
        )
    return int(setting)


def bare_function(address: int) -> Any:
    """From pointers and ints to an int. ctypes calls it in half the time if no parameters are declared."""
    function: Any = CFUNCTYPE(c_int32)(address)
    function.argtypes = None
    return function


@cache
def _native() -> tuple[Any, Any]:
    code = host.load_source(Path(__file__).with_name("pool.ll"))
    create = CFUNCTYPE(c_void_p, c_int32)(code.address("create_pool"))
    return create, bare_function(code.address("launch"))


class Pool:
    """Its threads start at the first launch that needs them, and last as long as the process."""

    run: Callable[[Any, bytes, int, int], int]
    """Calls a kernel's entry point, with its arguments, for a number of groups, and gives its status.
    Last comes the number of groups for which a helper is worth calling."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._handle = None
        self.run = self._start_and_run

    def _start_and_run(self, *launch: Any) -> int:
        create, run = _native()
        with self._lock:
            self._handle = self._handle or create(self.threads - 1)
            if not self._handle:
                return 1
            self.run = partial(run, c_void_p.from_param(self._handle))
        return self.run(*launch)
