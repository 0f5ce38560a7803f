"""NVIDIA's driver API, through ctypes."""

import ctypes
import dataclasses
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from functools import lru_cache
from typing import Any

from crosswave.codegen.program import AWAIT_PREVIOUS_KERNEL, Program
from crosswave.errors import ArgumentError, DeviceUnavailableError, UnsupportedError
from crosswave.runtime.driver import HEADER_BYTES, HEADER_CODES, ArgumentBlock, Function, QuickLaunch
from crosswave.runtime.gpu import WRONG_CONTEXT, GpuDriver
from crosswave.runtime.library import OUT_HANDLE, OUT_INT, OUT_SIZE, SHARED_CUDA_CALLS, Call, Library
from crosswave.runtime.packing import TENSOR_MAP_BYTES, parameter_layout
from crosswave.runtime.records import TensorMapRecipe
from crosswave.targets import Target, find_target

LIBRARY_NAME = "libcuda.so.1"

CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO = 87
CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3
CU_FUNC_ATTRIBUTE_NUM_REGS = 4
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_JIT_ERROR_LOG_BUFFER = 5
CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0
CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1
CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2
CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4
CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6
CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7
CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8
CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 9
CU_TENSOR_MAP_INTERLEAVE_NONE = 0
CU_TENSOR_MAP_SWIZZLE_NONE = 0
CU_TENSOR_MAP_SWIZZLE_32B = 1
CU_TENSOR_MAP_SWIZZLE_64B = 2
CU_TENSOR_MAP_SWIZZLE_128B = 3
CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2
CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0
CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222

_SWIZZLES = {
    0: CU_TENSOR_MAP_SWIZZLE_NONE,
    32: CU_TENSOR_MAP_SWIZZLE_32B,
    64: CU_TENSOR_MAP_SWIZZLE_64B,
    128: CU_TENSOR_MAP_SWIZZLE_128B,
}
_FLOAT_ELEMENTS = {
    "float16": CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    "bfloat16": CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
    "float32": CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
    "float64": CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
}
_ELEMENTS_BY_SIZE = {
    1: CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: CU_TENSOR_MAP_DATA_TYPE_UINT32,
    8: CU_TENSOR_MAP_DATA_TYPE_UINT64,
}
_LOG_BYTES = 16384
# A `CUlaunchConfig` is the grid, the block and the shared bytes; the stream; and a list of attributes.
_SIZES, _ATTRIBUTES = struct.Struct("7I"), struct.Struct("QI")
# A `CUlaunchAttribute`: its number, and then a union of 64 bytes.
_EARLY_START = (c_uint64 * 9)(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1)
_FIRST_TO_CAPTURE_EARLY_STARTS = 12030


class CudaLibrary(Library):
    calls = SHARED_CUDA_CALLS | {
        "get device": Call("cuDeviceGet", (OUT_INT, c_int)),
        "ask version": Call("cuDriverGetVersion", (OUT_INT,)),
        "name device": Call("cuDeviceGetName", (c_char_p, c_int, c_int)),
        "ask device": Call("cuDeviceGetAttribute", (OUT_INT, c_int, c_int)),
        "retain context": Call("cuDevicePrimaryCtxRetain", (OUT_HANDLE, c_int)),
        "get current": Call("cuCtxGetCurrent", (OUT_HANDLE,)),
        "set current": Call("cuCtxSetCurrent", (c_void_p,)),
        "size device": Call("cuDeviceTotalMem_v2", (OUT_SIZE, c_int)),
        "copy": Call("cuMemcpyAsync", (c_void_p, c_void_p, c_size_t, c_void_p)),
        "open peer": Call("cuCtxEnablePeerAccess", (c_void_p, c_uint)),
        "load": Call("cuModuleLoadDataEx", (OUT_HANDLE, c_char_p, c_uint, OUT_INT, OUT_HANDLE)),
        "launch configured": Call("cuLaunchKernelEx", (c_void_p,) * 4),
        "ask function": Call("cuFuncGetAttribute", (OUT_INT, c_int, c_void_p)),
        "tell function": Call("cuFuncSetAttribute", (c_void_p, c_int, c_int)),
        "encode tensor map": Call(
            "cuTensorMapEncodeTiled",
            (c_void_p, c_int, c_uint32, c_void_p, *[POINTER(c_uint64)] * 2, *[POINTER(c_uint32)] * 2)
            + (c_int,) * 4,
        ),
        "encode im2col map": Call(
            "cuTensorMapEncodeIm2col",
            (c_void_p, c_int, c_uint32, c_void_p, *[POINTER(c_uint64)] * 2, *[POINTER(c_int)] * 2)
            + (c_uint32,) * 2
            + (POINTER(c_uint32),)
            + (c_int,) * 4,
        ),
        "name status": Call("cuGetErrorName", (c_int, POINTER(c_char_p))),
    }

    def status_name(self, status: int) -> str:
        name = c_char_p()
        self.attempt("name status", status, byref(name))
        return (name.value or b"an unknown error").decode()


def open_cuda() -> CudaLibrary:
    try:
        return CudaLibrary(ctypes.CDLL(LIBRARY_NAME), LIBRARY_NAME)
    except OSError as error:
        raise DeviceUnavailableError(
            f"NVIDIA's driver was not found ({error}); install it to use a CUDA GPU"
        ) from None


def target_for(major: int, minor: int, description: str) -> Target:
    if major < 8:
        raise UnsupportedError(
            f"{description} has compute capability {major}.{minor}, and Crosswave needs 8.0 (Ampere) or later"
        )
    # Hopper's own instructions run on no other chip, not even a later one.
    return find_target("sm_90" if (major, minor) == (9, 0) else "sm_80")


def _pointers(address: int, offsets: tuple[int, ...]) -> Any:
    """One for each argument, since ptxas puts a tensor map at an offset of its own choosing."""
    return byref((c_void_p * len(offsets))(*(address + offset for offset in offsets))) if offsets else None


def _launch_quickly(quick: QuickLaunch, careful: Function, size: int) -> Function:
    """ctypes takes its time over each argument, and the quick call has four in place of eleven."""
    block, header, library, call, check = quick._replace(header=lru_cache(maxsize=256)(quick.header))
    fill = struct.Struct(f"{HEADER_CODES}{size}s").pack_into

    def launch(groups: int, arguments: bytes, stream: int) -> None:
        if library.direct:
            (memory, handles), (head, tail) = block.parts, header(groups)
            fill(memory, 0, head, stream, tail, arguments)
            if not (status := call(*handles)):
                return
            check(status, groups)
        careful.launch(groups, arguments, stream)

    return Function(launch, careful.resources, quick)


class CudaDriver(GpuDriver):
    """Works in the primary context, which is also the one that PyTorch and CuPy use."""

    _selection_type = c_void_p

    def __init__(self, library: Library, ordinal: int) -> None:
        device, size, name = c_int(), c_size_t(), ctypes.create_string_buffer(256)
        library.call("get device", byref(device), ordinal)
        library.call("name device", name, len(name), device)
        library.call("size device", byref(size), device)
        super().__init__(library, device.value)
        self.memory_size = size.value
        self._context = 0
        self.description = name.value.decode(errors="replace")
        self.multiprocessors = self._attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        major = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self.target = target_for(major, minor, self.description)
        # Some products of a chip are sold with their float64 units slowed.
        is_slowed = self._attribute(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) > 2
        if is_slowed and "fast_float64" in self.target.features:
            self.target = dataclasses.replace(self.target, features=self.target.features - {"fast_float64"})

    def _attribute(self, attribute: int) -> int:
        value = c_int()
        self._library.call("ask device", byref(value), attribute, self._device)
        return value.value

    def _selection(self) -> int:
        # A context takes hundreds of megabytes, so a GPU that is only listed gets none.
        if not self._context:
            context = c_void_p()
            self._library.call("retain context", byref(context), self._device)
            self._context = context.value or 0
        return self._context

    def queue_copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._call("copy", destination, source, size, stream or None)

    def load(self, program: Program) -> Function:
        with self._beside_capture():
            function = self._create("find function", self._load_module(program), program.name.encode())
            if shared := program.dynamic_shared_bytes:
                self._call("tell function", function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
            registers, local_bytes = c_int(), c_int()
            self._call("ask function", byref(registers), CU_FUNC_ATTRIBUTE_NUM_REGS, function)
            self._call("ask function", byref(local_bytes), CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function)
        resources = dataclasses.replace(
            program.resources, registers=registers.value, private_bytes=local_bytes.value
        )
        layout = parameter_layout(program.parameters)

        block = ArgumentBlock(layout.size, lambda address: (_pointers(address, layout.offsets), None))
        careful = Function(self._launcher(function, program, block), resources)
        if not self._library.direct or "launch configured" not in self._library.functions:
            return careful
        return _launch_quickly(self._quick_launch(function, program), careful, layout.size)

    def _may_start_early(self, program: Program) -> bool:
        """An ordinary launch of such a kernel is right too, and its wait ends at once."""
        if AWAIT_PREVIOUS_KERNEL.encode() not in program.binary:
            return False
        version = c_int()
        self._library.call("ask version", byref(version))
        return version.value >= _FIRST_TO_CAPTURE_EARLY_STARTS

    def _quick_launch(self, function: int, program: Program) -> QuickLaunch:
        library, layout = self._library, parameter_layout(program.parameters)
        attributes = (
            _ATTRIBUTES.pack(ctypes.addressof(_EARLY_START), 1) if self._may_start_early(program) else b""
        )

        def describe(address: int) -> tuple[Any]:
            pointers = _pointers(address + HEADER_BYTES, layout.offsets)
            return ((c_void_p.from_param(address), c_void_p.from_param(function), pointers, None),)

        def header(groups: int) -> tuple[bytes, bytes]:
            return _SIZES.pack(
                groups, 1, 1, program.group_size, 1, 1, program.dynamic_shared_bytes
            ), attributes

        def check(status: int, groups: int) -> None:
            if status not in WRONG_CONTEXT:
                raise self._launch_error(status, program, groups)

        block = ArgumentBlock(HEADER_BYTES + layout.size, describe)
        return QuickLaunch(
            block, header, library, library.unchecked(library.calls["launch configured"]), check
        )

    def _load_module(self, program: Program) -> c_void_p:
        module, log = c_void_p(), ctypes.create_string_buffer(_LOG_BYTES)
        options = (c_int * 2)(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES - 1)
        if status := self._attempt("load", byref(module), program.binary, len(options), options, values):
            detail = f"{self.description} did not load {program.name}, built for {program.target}"
            if status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
                detail += "; update NVIDIA's driver"
            raise self._error("load", status, f"{detail}\n{log.value.decode(errors='replace')}".strip())
        return module

    def encode_tensor_map(self, recipe: TensorMapRecipe, address: int) -> bytes:
        if "tensor_copy" not in self.target.features:
            return super().encode_tensor_map(recipe, address)
        if problem := _tensor_map_problem(recipe, address):
            raise ArgumentError(f"{recipe} cannot be a tensor map: {problem}")
        rank, dtype = len(recipe.shape), recipe.dtype
        memory = ctypes.create_string_buffer(2 * TENSOR_MAP_BYTES)
        aligned = ctypes.addressof(memory) + -ctypes.addressof(memory) % TENSOR_MAP_BYTES
        # The driver lists axes fastest first, and leaves out the stride of the fastest.
        call = "encode im2col map" if recipe.windows else "encode tensor map"
        status = self._attempt(
            call,
            aligned,
            _FLOAT_ELEMENTS.get(dtype.name, _ELEMENTS_BY_SIZE[dtype.itemsize]),
            rank,
            address,
            (c_uint64 * rank)(*reversed(recipe.shape)),
            (c_uint64 * rank)(*reversed(recipe.byte_strides[:-1])),
            *_traversal(recipe),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            _SWIZZLES[recipe.swizzle_bytes],
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,  # With 256, lines that are not aligned load more slowly.
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        if status:
            raise self._error(call, status, f"for {recipe} at {address:#x}")
        return ctypes.string_at(aligned, TENSOR_MAP_BYTES)


def _traversal(recipe: TensorMapRecipe) -> tuple[Any, ...]:
    """What one copy moves, as the driver takes it."""
    per_axis = c_uint32 * len(recipe.shape)
    if not recipe.windows:
        return per_axis(*reversed(recipe.box)), per_axis(*[1] * len(recipe.shape))
    firsts, lasts, steps = zip(*reversed(recipe.windows), strict=True)
    past_ends = (last + 1 - size for last, size in zip(lasts, reversed(recipe.shape[1:-1]), strict=True))
    corner = c_int * len(firsts)
    return corner(*firsts), corner(*past_ends), recipe.box[-1], recipe.box[-2], per_axis(1, *steps, 1)


def _tensor_map_problem(recipe: TensorMapRecipe, address: int) -> str | None:
    """Which of the copy engine's rules is broken. The driver would say only "invalid value"."""
    _, dtype, shape, strides, box, swizzle, _ = recipe
    if not 1 <= len(shape) <= 5 or not len(shape) == len(strides) == len(box):
        return "it needs from 1 to 5 axes, each with a size, a stride and a box size"
    row_bytes = box[-1] * dtype.itemsize
    rules = {
        "the address must be a multiple of 16": address % 16 == 0,
        "each size must be from 1 to 2**32": all(1 <= size <= 1 << 32 for size in shape),
        "the last axis must be contiguous": strides[-1] == dtype.itemsize,
        "the other strides must be multiples of 16, from 0 to below 2**40": all(
            stride % 16 == 0 and 0 <= stride < 1 << 40 for stride in strides[:-1]
        ),
        "each box size must be from 1 to 256": all(1 <= size <= 256 for size in box),
        "a row of the box must be a multiple of 16 bytes": row_bytes % 16 == 0,
        "the swizzle must be 0, 32, 64 or 128 bytes": swizzle in _SWIZZLES,
        "a row of the box must be no wider than the swizzle": not swizzle or row_bytes <= swizzle,
    }
    return next((rule for rule, holds in rules.items() if not holds), None)
