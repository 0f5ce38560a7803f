"""The seam between the runtime and one device's driver."""

import copy
import ctypes
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from crosswave._locks import forkable_lock
from crosswave.codegen.program import Program, Resources
from crosswave.errors import DeviceError, UnsupportedError
from crosswave.runtime.library import Library
from crosswave.runtime.records import TensorMapRecipe
from crosswave.targets import Target

ALIGNMENT = 256
"""Every allocation starts at a multiple of this."""

Piece = tuple[int, int]
"""An offset into an allocation, and a size."""


class ArgumentBlock(threading.local):
    """Holds a function's arguments during a launch. ctypes lets go of the GIL, so each thread has one."""

    def __init__(self, size: int, describe: Callable[[int], tuple[Any, ...]]) -> None:
        self.memory = ctypes.create_string_buffer(size + 128)
        start = -ctypes.addressof(self.memory) % 64
        window = memoryview(self.memory).cast("B")[start : start + size]
        self.parts = (window, *describe(ctypes.addressof(self.memory) + start))


HEADER_CODES = "=32sQ24s"
"""What precedes the arguments of a `QuickLaunch`: some bytes of the driver's, the stream, and some more."""
HEADER_BYTES = 64


class QuickLaunch(NamedTuple):
    """A launch as one foreign call, for a caller that packs the arguments in place.

    It takes `memory, handles = block.parts`, fills `memory` with a header and the arguments, and, provided that
    `library.direct` holds, makes `call(*handles)`.
    """

    block: ArgumentBlock
    header: Callable[[int], tuple[bytes, bytes]]
    """The driver's parts, for a number of groups."""
    library: Library
    call: Callable[..., int]
    check: Callable[[int, int], None]
    """Takes a status that is not zero, and the number of groups. If it returns, nothing ran; launch as usual."""


class Function(NamedTuple):
    """A program, loaded on one device."""

    launch: Callable[[int, bytes, int], None]
    """Takes a positive group count, the arguments packed as `Program.parameters` says, and a stream.
    Several threads may call it at once."""
    resources: Resources
    quick: QuickLaunch | None = None


class Checker(Protocol):
    """A simulated GPU, which is told exactly which bytes are live so that the allocator does not blind it."""

    def claim(self, address: int, size: int, stream: int, may_move: bool) -> int: ...
    def divide(self, address: int, live: Sequence[Piece], fresh: Sequence[Piece], stream: int) -> None: ...
    def retire(self, address: int, streams: Iterable[int]) -> None: ...
    def adopt(self, address: int, size: int) -> None: ...
    def release(self, address: int) -> None: ...
    def count(self) -> AbstractContextManager[list[Any]]: ...


class Driver(ABC):
    """All that the runtime asks of one device.

    Addresses, streams and events are plain integers, and stream 0 is the null stream. Any thread may call
    any method. A failure is a `DeviceError`.
    """

    description: str
    target: Target
    multiprocessors: int
    memory_size: int

    def __init__(self) -> None:
        self.checker: Checker | None = None
        self.failure: DeviceError | None = None
        """Why the device can no longer be used."""
        self.capture_lock = forkable_lock()
        """Held through a capture, and by the calls that wait for the whole device, which would spoil one."""
        self.capturing_thread = 0

    def check(self) -> None:
        if self.failure:
            raise copy.copy(self.failure)

    def shares_addresses_with(self, other: "Driver") -> bool:
        """Whether one library drives both, so that they can copy directly and wait for each other's events."""
        return other is self

    # Memory.

    @abstractmethod
    def allocate(self, size: int, pinned: bool = False) -> int:
        """The address of new bytes on the device, or page-locked on the host. Raises `OutOfMemoryError`."""

    @abstractmethod
    def free(self, address: int, pinned: bool = False) -> None:
        """Give back an allocation, once the work that is already queued has ended."""

    @abstractmethod
    def free_memory(self) -> int:
        """The bytes that no process is using."""

    @abstractmethod
    def is_pinned(self, address: int) -> bool:
        """Whether a copy of this host memory can go on after the call that queues it."""

    @abstractmethod
    def queue_copy(self, destination: int, source: int, size: int, stream: int) -> None:
        """Each address is the host's, this device's or that of one with which it shares addresses."""

    def open_peer(self, other: "Driver") -> None:  # noqa: B027
        """Let copies from another device bypass the host, if the hardware allows."""

    # Kernels.

    @abstractmethod
    def load(self, program: Program) -> Function:
        """Load a program for good. The runtime asks once for each."""

    def encode_tensor_map(self, recipe: TensorMapRecipe, address: int) -> bytes:
        """The 128 bytes through which the copy engine reads the array at `address`."""
        raise UnsupportedError(f"{self.description} has no tensor maps; they need the target sm_90")

    def queue_function(self, function: Callable[[], object], stream: int) -> None:
        """Run Python code in a stream's order."""
        raise UnsupportedError(f"{self.description} cannot run the host's code")

    # Streams and events.

    @abstractmethod
    def priority_range(self) -> tuple[int, int]:
        """The most urgent priority, which is the lower number, and the least."""

    @abstractmethod
    def create_stream(self, priority: int, is_ordered: bool = True) -> int:
        """A stream that is ordered with the null one, or not. The runtime reuses streams and destroys none."""

    @abstractmethod
    def synchronize(self, stream: int | None) -> None:
        """Wait for a stream, or with None for the whole device."""

    @abstractmethod
    def is_idle(self, stream: int) -> bool: ...

    @abstractmethod
    def record_event(self, stream: int, reuse: int | None) -> int:
        """An event that happens when the stream's present work ends. `reuse` is one that is done with."""

    @abstractmethod
    def has_happened(self, event: int) -> bool: ...

    @abstractmethod
    def wait_for_event(self, event: int, stream: int | None) -> None:
        """Make a stream, or with None the calling thread, wait for an event."""

    @abstractmethod
    def seconds_between(self, start: int, end: int) -> float:
        """The time between two events that have happened."""

    # Graphs.

    @abstractmethod
    def begin_capture(self, stream: int) -> None: ...

    @abstractmethod
    def end_capture(self, stream: int) -> Any:
        """The graph of what was queued since the capture began."""

    @abstractmethod
    def capture_of(self, stream: int) -> int:
        """The number of the graph that is being captured from a stream, by any library, or 0."""

    @abstractmethod
    def launch_graph(self, graph: Any, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: Any) -> None:
        """Its launches must have ended."""
