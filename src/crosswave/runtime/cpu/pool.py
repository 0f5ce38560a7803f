"""Spreads the groups of a launch over the cores. The threads' own code is in pool.ll."""

import os
import struct
import sys
import threading
from collections.abc import Callable
from ctypes import addressof, c_void_p
from functools import partial

from crosswave.errors import ArgumentError, OutOfMemoryError
from crosswave.runtime.cpu import native
from crosswave.targets.host import host_processor

# A launch of fewer operations is over before another thread could help.
_LEAST_SHARED_WORK = 30_000
_MOST_GROUPS = 2**31 - 1
_KERNEL = struct.Struct("PPi")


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


class Pool:
    """Its threads start at the first launch that needs them, and last as long as the process."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._handle = c_void_p()
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._handle.value = None

    def _start(self) -> bool:
        with self._lock:
            self._handle.value = self._handle.value or native.create_pool(self._threads - 1)
        return bool(self._handle)

    def launcher(
        self, name: str, entry: int, work: int, queue: Callable[[Callable[[], object], int], None]
    ) -> Callable[[int, bytes, int], None]:
        """For an entry point whose groups each take `work` operations. `queue` is given other streams' launches."""
        most_alone = max(_LEAST_SHARED_WORK // max(work, 1), 1) if self._threads > 1 else _MOST_GROUPS

        def exhausted() -> None:
            raise OutOfMemoryError(
                f"the CPU has too little memory for the shared and private arrays of {name}; "
                "make them or the group smaller"
            )

        def prepare(groups: int, arguments: bytes, stream: int) -> None:
            if groups > most_alone and not self._handle and not self._start():
                exhausted()
            queue(partial(launch, groups, arguments, 0), stream)

        launch = native.launcher(_KERNEL.pack(entry, addressof(self._handle), most_alone), prepare, exhausted)
        return launch
