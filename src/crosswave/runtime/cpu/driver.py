"""The CPU as a device. Its work is done when a call returns, so streams and events are trivial.

A graph is a list of calls.
"""

import ctypes
import itertools
import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from crosswave.codegen.program import CPU_ENTRY, CPU_WORK, Program
from crosswave.errors import OutOfMemoryError
from crosswave.runtime.cpu.control_groups import allowances
from crosswave.runtime.cpu.pool import Pool, thread_count
from crosswave.runtime.driver import ALIGNMENT, Driver, Function
from crosswave.targets import find_target


class CpuDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self.memory_size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.target = find_target("cpu")
        self.multiprocessors = thread_count()
        self.description = _system_fact("/proc/cpuinfo", "model name") or platform.machine()
        self._pool = Pool(self.multiprocessors)
        self._blocks: dict[int, np.ndarray] = {}
        self._numbers = itertools.count(1)
        self._capture = 0
        self._captured_streams: set[int] = set()
        self._captured_events: set[int] = set()
        self._captured_work: list[Callable[[], object]] = []

    def allocate(self, size: int, pinned: bool = False) -> int:
        # NumPy asks for huge pages where they help.
        try:
            block = np.empty(size + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"cannot allocate {size:,} bytes on the CPU; free some arrays") from None
        start = block.ctypes.data
        address = start + -start % ALIGNMENT
        self._blocks[address] = block
        return address

    def free(self, address: int, pinned: bool = False) -> None:
        del self._blocks[address]

    def free_memory(self) -> int:
        # Unlike the count of free pages, this includes the file cache, which gives way.
        available = _system_fact("/proc/meminfo", "MemAvailable")
        machine = int(available.removesuffix("kB")) << 10 if available else self.memory_size
        return min([machine, *allowances()])

    def is_pinned(self, address: int) -> bool:
        return True

    def queue_copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self.queue_function(partial(ctypes.memmove, destination, source, size), stream)

    def queue_function(self, function: Callable[[], object], stream: int) -> None:
        if stream in self._captured_streams:
            self._captured_work.append(function)
        else:
            function()

    def load(self, program: Program) -> Function:
        from crosswave.codegen import host

        code = host.load_object(program.binary)
        work = ctypes.c_int64.from_address(code.address(CPU_WORK)).value
        launch = self._pool.launcher(program.name, code.address(CPU_ENTRY), work, self.queue_function)
        return Function(launch, program.resources)

    def priority_range(self) -> tuple[int, int]:
        return 0, 0

    def create_stream(self, priority: int, is_ordered: bool = True) -> int:
        return next(self._numbers)

    def synchronize(self, stream: int | None) -> None:
        pass

    def is_idle(self, stream: int) -> bool:
        return True

    def record_event(self, stream: int, reuse: int | None) -> int:
        event = time.perf_counter_ns()
        if stream in self._captured_streams:
            self._captured_events.add(event)
        return event

    def has_happened(self, event: int) -> bool:
        return True

    def wait_for_event(self, event: int, stream: int | None) -> None:
        if stream and event in self._captured_events:
            self._captured_streams.add(stream)

    def seconds_between(self, start: int, end: int) -> float:
        return (end - start) / 1e9

    def begin_capture(self, stream: int) -> None:
        self._capture, self._captured_work = next(self._numbers), []
        self._captured_streams.add(stream)

    def end_capture(self, stream: int) -> list[Callable[[], object]]:
        self._captured_streams.clear()
        self._captured_events.clear()
        return self._captured_work

    def capture_of(self, stream: int) -> int:
        return self._capture if stream in self._captured_streams else 0

    def launch_graph(self, graph: list[Callable[[], object]], stream: int) -> None:
        for function in graph:
            function()

    def destroy_graph(self, graph: list[Callable[[], object]]) -> None:
        graph.clear()


def _system_fact(path: str, name: str) -> str:
    with suppress(OSError), Path(path).open() as lines:
        for line in lines:
            key, _, value = line.partition(":")
            if key.strip() == name:
                return value.strip()
    return ""
