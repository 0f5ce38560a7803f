"""What the HIP and CUDA drivers share, which is nearly everything: they differ mostly in names."""

import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from crosswave.codegen.program import Program
from crosswave.errors import DeviceError, DeviceLostError
from crosswave.runtime.driver import ArgumentBlock, Driver
from crosswave.runtime.library import Library
from crosswave.runtime.statuses import NOT_READY

# The two vendors number these alike.
WRONG_CONTEXT = (201, 400)
RELAXED_CAPTURE = 2
CAPTURE_ACTIVE = 1
NON_BLOCKING = 1
DISABLE_TIMING = 2
PORTABLE = 1
MEMORY_TYPE = 2
HOST_MEMORY = 1

# A wait spins at first, and then sleeps for so small a share of its length that no timing notices.
_SPINNING_SECONDS = 0.02
_SLEEPING_SHARE = 0.002
_LONGEST_SLEEP = 0.005


class GpuDriver(Driver):
    _selection_type: Any
    """The C type of what makes a device current in a thread: HIP's ordinal, or CUDA's context."""

    def __init__(self, library: Library, device: int) -> None:
        super().__init__()
        self._library = library
        self._device = device
        self._peers: set[Driver] = set()
        self._has_streams = False
        self._watched_event = 0
        library.drivers.append(self)

    @abstractmethod
    def _selection(self) -> int: ...

    def _attempt(self, role: str, *arguments: Any) -> int:
        """Call with this device current. Other libraries share that setting, so it is put back."""
        self.check()
        library = self._library
        previous, wanted = self._selection_type(), self._selection()
        library.call("get current", byref(previous))
        if previous.value == wanted:
            return library.attempt(role, *arguments)
        library.call("set current", wanted)
        try:
            return library.attempt(role, *arguments)
        finally:
            if previous.value is not None or library.device_count > 1:
                library.call("set current", previous.value)

    def _call(self, role: str, *arguments: Any) -> None:
        if status := self._attempt(role, *arguments):
            raise self._error(role, status)

    def _error(self, role: str, status: int, detail: str = "") -> DeviceError:
        error = self._library.error(role, status, detail)
        if isinstance(error, DeviceLostError):
            self._lose(error)
        return error

    def _lose(self, cause: DeviceError) -> None:
        """No driver recovers from a fault, and HIP may hang or abort if it is asked to go on."""
        failure = DeviceLostError(
            f"GPU {self._device} ({self.description}) faulted earlier and can no longer be used; "
            f"start a new process. The fault: {cause}"
        )
        failure.call, failure.status = cause.call, cause.status
        self.failure, self._library.direct = failure, False

    def _create(self, role: str, *arguments: Any) -> int:
        handle = c_void_p()
        self._call(role, byref(handle), *arguments)
        return handle.value or 0

    @contextmanager
    def _beside_capture(self) -> Iterator[None]:
        """Allow calls that would otherwise spoil a graph capture, though they queue no work."""
        if "swap capture mode" not in self._library.functions:
            yield
            return
        mode = c_int(RELAXED_CAPTURE)
        self._library.call("swap capture mode", byref(mode))
        try:
            yield
        finally:
            self._library.attempt("swap capture mode", byref(mode))

    def _launcher(
        self, function: int, program: Program, block: ArgumentBlock
    ) -> Callable[[int, bytes, int], None]:
        library = self._library
        call = library.unchecked(library.calls["launch"])
        handle, size, shared = c_void_p(function), program.group_size, program.dynamic_shared_bytes

        def launch(groups: int, arguments: bytes, stream: int) -> None:
            window, pointers, extra = block.parts
            window[:] = arguments
            queue = c_void_p(stream) if stream else None
            if library.direct:
                status = call(handle, groups, 1, 1, size, 1, 1, shared, queue, pointers, extra)
                if not status:
                    return
            # In a new thread no context is current yet, and the first try ran nothing.
            if not library.direct or status in WRONG_CONTEXT:
                status = self._attempt(
                    "launch", handle, groups, 1, 1, size, 1, 1, shared, queue, pointers, extra
                )
            if status:
                raise self._launch_error(status, program, groups)

        return launch

    def _launch_error(self, status: int, program: Program, groups: int) -> Exception:
        error = self._error("launch", status)
        error.add_note(f"while launching {program.name} with {groups} groups of {program.group_size}")
        return error

    def shares_addresses_with(self, other: Driver) -> bool:
        return other in self._library.drivers

    def allocate(self, size: int, pinned: bool = False) -> int:
        with self._beside_capture():
            return (
                self._create("allocate pinned", size, PORTABLE) if pinned else self._create("allocate", size)
            )

    def free(self, address: int, pinned: bool = False) -> None:
        with self._beside_capture():
            self._call("free pinned" if pinned else "free", address)

    def free_memory(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._call("measure memory", byref(free), byref(total))
        return free.value

    def is_pinned(self, address: int) -> bool:
        kind = c_uint()
        # Memory that the driver does not know is an error to some releases, and of type 0 to others.
        if self._attempt("ask pointer", byref(kind), MEMORY_TYPE, address):
            self._library.forget_status()
        return kind.value == HOST_MEMORY

    def open_peer(self, other: Driver) -> None:
        if other in self._peers or not isinstance(other, GpuDriver):
            return
        self._peers.add(other)
        is_possible = c_int()
        self._call("ask peer", byref(is_possible), self._device, other._device)
        # Whether it is open already or cannot be, the copy still works.
        if is_possible.value and self._attempt("open peer", other._selection(), 0):
            self._library.forget_status()

    def priority_range(self) -> tuple[int, int]:
        least, most = c_int(), c_int()
        self._call("get priorities", byref(least), byref(most))
        return most.value, least.value

    def create_stream(self, priority: int, is_ordered: bool = True) -> int:
        self._has_streams |= is_ordered
        return self._create("create stream", 0 if is_ordered else NON_BLOCKING, priority)

    def synchronize(self, stream: int | None) -> None:
        if stream is not None:
            if _is_main_thread() and not self.is_idle(stream):
                self._watch(stream)
            self._call("synchronize stream", stream or None)
            return
        # An event of the null stream comes after the work of all the streams that are ordered with it.
        if _is_main_thread() and (self._has_streams or not self.is_idle(0)):
            self._watch(0)
        with self.capture_lock:
            self._call("synchronize")

    def _watch(self, stream: int) -> None:
        """Wait for a stream's present work. Asking the stream itself would never end while other threads feed it."""
        if not self._watched_event:
            self._watched_event = self._create("create event", DISABLE_TIMING)
        self._poll(self.record_event(stream, self._watched_event))

    def _poll(self, event: int) -> None:
        """Wait in Python, where Ctrl-C is heard. The drivers' own waits ignore it."""
        start = time.perf_counter()
        while not self._is_ready("query event", event):
            waited = time.perf_counter() - start
            if waited > _SPINNING_SECONDS:
                time.sleep(min(waited * _SLEEPING_SHARE, _LONGEST_SLEEP))

    def _is_ready(self, role: str, handle: int | None) -> bool:
        status = self._attempt(role, handle)
        if status not in (0, NOT_READY):
            raise self._error(role, status)
        if status:
            self._library.forget_status()
        return not status

    def is_idle(self, stream: int) -> bool:
        return self._is_ready("query stream", stream or None)

    def record_event(self, stream: int, reuse: int | None) -> int:
        event = self._create("create event", 0) if reuse is None else reuse
        self._call("record event", event, stream or None)
        return event

    def has_happened(self, event: int) -> bool:
        with self._beside_capture():
            return self._is_ready("peek at event", event)

    def wait_for_event(self, event: int, stream: int | None) -> None:
        if stream is not None:
            self._call("wait for event", stream or None, event, 0)
            return
        if _is_main_thread():
            self._poll(event)
        self._call("synchronize event", event)

    def seconds_between(self, start: int, end: int) -> float:
        milliseconds = c_float()
        self._call("time events", byref(milliseconds), start, end)
        return milliseconds.value / 1000

    def begin_capture(self, stream: int) -> None:
        # The stricter modes would forbid allocating, and one of them in other threads too.
        self._call("begin capture", stream, RELAXED_CAPTURE)

    def end_capture(self, stream: int) -> tuple[int, int]:
        graph = c_void_p()
        self._call("end capture", stream, byref(graph))
        try:
            # HIP's instance may point into its graph, so the two live equally long.
            return self._create("instantiate graph", graph, 0), graph.value or 0
        except DeviceError:
            self._attempt("destroy graph", graph)
            raise

    def capture_of(self, stream: int) -> int:
        if "find capture" not in self._library.functions:
            return 0
        status, number = c_int(), c_uint64()
        self._call("find capture", stream, byref(status), byref(number))
        return number.value + 1 if status.value == CAPTURE_ACTIVE else 0

    def launch_graph(self, graph: tuple[int, int], stream: int) -> None:
        self._call("launch graph", graph[0], stream or None)

    def destroy_graph(self, graph: tuple[int, int]) -> None:
        self._call("destroy instance", graph[0])
        self._call("destroy graph", graph[1])


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
