"""AMD's HIP runtime, through ctypes. The simulator stands behind the same calls."""

import ctypes
import struct
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import partial
from typing import Any

from crosswave._locks import forkable_lock
from crosswave.codegen.program import Program
from crosswave.errors import CodeObjectError, DeviceError, DeviceUnavailableError, UnsupportedError
from crosswave.runtime.driver import ArgumentBlock, Function
from crosswave.runtime.gpu import GpuDriver
from crosswave.runtime.hip_releases import find_traits, objection, version_text
from crosswave.runtime.hip_search import load_hip
from crosswave.runtime.library import OUT_HANDLE, OUT_INT, SHARED_HIP_CALLS, Call, Library
from crosswave.runtime.packing import parameter_layout
from crosswave.targets import Target, find_target, target_names

# hipDeviceProp_t as ROCm 6.0 fixed it.
PROPERTIES_BYTES = 1472
PROPERTY_OFFSETS = {"name": 0, "totalGlobalMem": 288, "multiProcessorCount": 388, "gcnArchName": 1160}
_TEXT_BYTES = 256

ANY_DIRECTION = 4
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 3

# Releases disagree on which of these a code object that does not load gives.
LOAD_FAILURES = (200, 209, 218, 303)
_NO_GPU = (100, 101)


class HipLibrary(Library):
    calls = SHARED_HIP_CALLS | {
        # The name without the suffix still fills the struct of ROCm 5.
        "describe device": Call("hipGetDevicePropertiesR0600", (c_void_p, c_int)),
        "get current": Call("hipGetDevice", (OUT_INT,)),
        "set current": Call("hipSetDevice", (c_int,)),
        "copy": Call("hipMemcpyAsync", (c_void_p, c_void_p, c_size_t, c_int, c_void_p)),
        "open peer": Call("hipDeviceEnablePeerAccess", (c_int, c_uint)),
        "load": Call("hipModuleLoadData", (OUT_HANDLE, c_void_p)),
        "name status": Call("hipGetErrorName", (c_int,), c_char_p),
        "clear status": Call("hipGetLastError", ()),
    }

    def __init__(self, handle: Any, path: str, reason: str = "") -> None:
        super().__init__(handle, path)
        self.reason = reason
        """Why this library was the one to be loaded."""
        self.extension = getattr(handle, "extension", None)
        if self.extension and not self.extension.recovers:
            self.refuse_children()
        if problem := objection(partial(hasattr, handle)):
            version = self.version_number()
            found = f" (HIP {version_text(version)})" if version else ""
            raise DeviceUnavailableError(f"{path}{found} {problem}")

    def traits(self) -> dict[str, bool]:
        return find_traits(partial(hasattr, self.handle), self.version_number())

    def status_name(self, status: int) -> str:
        name = self.functions["name status"](status) if "name status" in self.functions else None
        return (name or b"an unknown error").decode()

    def forget_status(self) -> None:
        # From ROCm 7 an error stays until it is read, and PyTorch's next check would report it.
        if "clear status" in self.functions:
            self.functions["clear status"]()

    def error(self, role: str, status: int, detail: str = "") -> DeviceError:
        if role in ("initialise", "count devices") and status in _NO_GPU:
            detail = f"{self.path} sees no AMD GPU"
        return super().error(role, status, detail)


def open_hip() -> HipLibrary:
    return HipLibrary(*load_hip())


def _text(properties: bytes, field: str) -> str:
    start = PROPERTY_OFFSETS[field]
    return properties[start : start + _TEXT_BYTES].partition(b"\0")[0].decode(errors="replace")


def _target_for(target_id: str, description: str) -> Target:
    chip = target_id.partition(":")[0]
    if not chip.startswith("gfx"):
        raise DeviceError(
            f"HIP named the chip of {description} {chip!r}; its layout of properties may have changed"
        )
    known = [name for name in target_names() if name.startswith("gfx")]
    if chip not in known:
        raise UnsupportedError(f"{description} is a {chip!r}, and Crosswave compiles for {', '.join(known)}")
    return find_target(chip)


def _extra(size: int, address: int) -> tuple[None, Any]:
    """HIP's `kernelParams` and `extra` for arguments that are packed at `address`."""
    if size == 0:
        return None, None
    # The sixth slot, past the end marker, holds the size that the fourth points to.
    slots = (c_void_p * 6)(BUFFER_POINTER, address, BUFFER_SIZE, None, END, size)
    slots[3] = ctypes.addressof(slots) + 5 * ctypes.sizeof(c_void_p)
    return None, slots


class HipDriver(GpuDriver):
    _selection_type = c_int

    def __init__(self, library: HipLibrary, ordinal: int) -> None:
        super().__init__(library, ordinal)
        self._extension = library.extension
        self._modules: dict[bytes, tuple[c_void_p, Any]] = {}
        self._loading = forkable_lock()
        # Twice the size, in case a later release adds to the struct.
        memory = ctypes.create_string_buffer(2 * PROPERTIES_BYTES)
        library.call("describe device", memory, ordinal)
        properties = memory.raw
        self.target_id = _text(properties, "gcnArchName")
        self.description = _text(properties, "name") or f"AMD {self.target_id}"
        (self.multiprocessors,) = struct.unpack_from(
            "=i", properties, PROPERTY_OFFSETS["multiProcessorCount"]
        )
        (self.memory_size,) = struct.unpack_from("=Q", properties, PROPERTY_OFFSETS["totalGlobalMem"])
        self.target = _target_for(self.target_id, self.description)
        if self._extension:
            self.checker = self._extension.gpus[ordinal]

    def _selection(self) -> int:
        return self._device

    def _error(self, role: str, status: int, detail: str = "") -> DeviceError:
        fault = self._extension and self._extension.take_fault()
        if not fault:
            return super()._error(role, status, detail)
        fault.call, fault.status = self._library.calls[role].symbol, status
        self._library.forget_status()
        if self._extension and not self._extension.recovers:
            self._lose(fault)
        return fault

    def queue_copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._call("copy", destination, source, size, ANY_DIRECTION, stream or None)

    def load(self, program: Program) -> Function:
        function = self.find_function(program.binary, program.name)
        size = parameter_layout(program.parameters).size
        block = ArgumentBlock(size, partial(_extra, size))
        return Function(self._launcher(function, program, block), program.resources)

    def find_function(self, image: bytes, name: str) -> int:
        with self._beside_capture():
            return self._create("find function", self.load_module(image), name.encode())

    def load_module(self, image: bytes) -> c_void_p:
        with self._loading:
            if image not in self._modules:
                # HIP keeps pointing into the image, so the copy is kept as long as the module.
                module, memory = c_void_p(), ctypes.create_string_buffer(image)
                with self._beside_capture():
                    status = self._attempt("load", byref(module), memory)
                if status:
                    raise self._load_error(status, image)
                self._modules[image] = (module, memory)
            return self._modules[image][0]

    def _load_error(self, status: int, image: bytes) -> Exception:
        error = self._error("load", status)
        if status not in LOAD_FAILURES:
            return error
        from crosswave.objects import explain_load_failure

        failure = f"{error.call} failed with {self._library.status_name(status)} ({status})"
        return CodeObjectError(f"{failure}: {explain_load_failure(image, self.target_id)}")

    def launch_grid(
        self,
        function: int,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared_bytes: int,
        arguments: bytes,
        stream: int,
    ) -> None:
        """Launch another compiler's kernel, whose grid and block have three axes."""
        memory = ctypes.create_string_buffer(arguments)
        extra = _extra(len(arguments), ctypes.addressof(memory))
        self._call("launch", function, *grid, *block, shared_bytes, stream or None, *extra)
