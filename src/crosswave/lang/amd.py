"""Built-ins for AMD's buffer and LDS instructions, and hints for its instruction scheduler and wave arbiter."""

from typing import Any

from crosswave import ir
from crosswave.dtypes import BOOL, FLOAT32, INT16, INT32
from crosswave.errors import CompileError
from crosswave.lang.arrays import Array, element_view, vector
from crosswave.lang.casts import cast, to_ir, truth
from crosswave.lang.context import builder, builtin, current, require
from crosswave.lang.machine import intrinsic
from crosswave.lang.values import Scalar, Vector, describe, machine_type, require_integer, static_int

_COPIED_BYTES, _TRANSPOSED_BYTES = 16, 8

_CLASSES = {
    "vector": 0x2,
    "matrix": 0x8,
    "global_load": 0x20,
    "global_store": 0x40,
    "shared_load": 0x100,
    "shared_store": 0x200,
}


def _buffer_operands(
    array: Any, index: Any, width: int, where: Any, shift: Any, enabled: Any
) -> list[ir.Value]:
    """The memory, the lane's offset in bytes and its mask, then the wave's offset and its mask."""
    is_flat = isinstance(array, Array) and array.ndim == 1 and not isinstance(array.strides[0], Scalar)
    if not is_flat or array.strides[0] != 1 or array.space != "global" or array.dtype == BOOL:
        message = (
            f"a buffer is a contiguous 1-D array of numbers in global memory, but this is {describe(array)}"
        )
        raise CompileError(message, "Use cw.load_vector.")
    if array._memory.offset_type != INT32:
        raise CompileError("a buffer must be smaller than 2 GiB", "Use cw.load_vector.")
    require_integer(index, "an index")
    require_integer(shift, "a shift")
    where, enabled = truth(where), truth(enabled)
    element_view(array, index + shift, width, where & enabled)  # For checked mode.

    emit, itemsize = builder().binary, ir.constant(INT32, array.dtype.itemsize)
    own = emit("add", to_ir(array._offset, INT32), to_ir(index, INT32))
    lane, wave = (emit("multiply", offset, itemsize) for offset in (own, to_ir(shift, INT32)))
    return [array._memory.value, lane, to_ir(where, BOOL), wave, to_ir(enabled, BOOL)]


def _shared_operands(array: Any, index: Any, size: int) -> list[ir.Value]:
    """The memory, and the offset in bytes of an access of `size` bytes."""
    if not isinstance(array, Array) or array.space != "shared":
        raise CompileError(f"expected an array in shared memory, but this is {describe(array)}")
    first = element_view(array, index, size // array.dtype.itemsize)
    return [array._memory.value, to_ir(first._step(0, first._offset, array.dtype.itemsize), INT32)]


@builtin
def load_buffer(
    array: Array, index: Any, width: int, where: Any = True, *, shift: Any = 0, enabled: Any = True
) -> Vector:
    """`width` elements from `index + shift` on, or zeros unless both `where` and `enabled` hold.

    `shift` and `enabled` are the whole wave's, and the instruction takes them from scalar registers. A loop that
    changes nothing else spends no vector instruction on addresses. Neither `index` nor `shift` may be negative.
    """
    require("buffer_loads", "AMD buffer loads")
    width = static_int(width, "a vector's width")
    operands = _buffer_operands(array, index, width, where, shift, enabled)
    if (size := width * array.dtype.itemsize) not in (1, 2, 4, 8, 16):
        raise CompileError(f"a buffer load takes 1, 2, 4, 8 or 16 bytes, not {size}", "Use several.")
    loaded = builder().compute("machine", operands, machine_type(array.dtype, width), amd="load_buffer")
    return Vector(loaded, array.dtype)


@builtin
def copy_to_shared(
    destination: Array,
    index: Any,
    source: Array,
    source_index: Any,
    where: Any = True,
    *,
    shift: Any = 0,
    enabled: Any = True,
) -> None:
    """Start a `load_buffer` of 16 bytes that goes straight to shared memory. `wait_for("global_load")` ends it.

    `index` is the whole wave's, and the lanes' bytes follow one another from there.
    """
    require("direct_to_shared", "direct-to-LDS loads")
    target = _shared_operands(destination, index, _COPIED_BYTES * current().target.wave_size)
    width = _COPIED_BYTES // destination.dtype.itemsize
    origin = _buffer_operands(source, source_index, width, where, shift, enabled)
    if source.dtype != destination.dtype:
        raise CompileError(f"a copy cannot turn {source.dtype.name} into {destination.dtype.name}")
    builder().append("machine", [*target, *origin], amd="copy_to_shared")


@builtin
def load_transposed(array: Array, index: Any) -> Vector:
    """Each sixteen lanes name the 8-byte pieces of a matrix of sixteen columns, row by row, and get a column each."""
    require("transposing_loads", "transposing LDS loads")
    operands = _shared_operands(array, index, _TRANSPOSED_BYTES)
    if array.dtype.itemsize > 2 or array.dtype == BOOL:
        raise CompileError(f"a transposing load takes numbers of 8 or 16 bits, but this is {describe(array)}")
    column = machine_type(array.dtype, _TRANSPOSED_BYTES // array.dtype.itemsize)
    return Vector(builder().compute("machine", operands, column, amd="load_transposed"), array.dtype)


@builtin
def packed_fma(x: Any, y: Any, z: Any) -> Vector:
    """`cw.fma` of float32 pairs, in one instruction from CDNA2 on. A number stands for both of a pair."""
    require("schedule_hints", "AMD packed arithmetic")
    pairs = [cast(each if isinstance(each, Vector) else vector(each, each), FLOAT32) for each in (x, y, z)]
    if any(len(pair) != 2 for pair in pairs):
        raise CompileError("packed_fma takes vectors of two, or numbers", "Slice longer vectors.")
    return Vector(
        builder().compute("machine", [pair.value for pair in pairs], ir.Type(FLOAT32, 2), amd="packed_fma")
    )


@builtin
def wait_for(kind: str, pending: int = 0) -> None:
    """Wait for all but the wave's latest loads of one kind. The compiler would otherwise wait at each first use."""
    require("schedule_hints", "AMD waits")
    waits = current().target.waits
    if kind not in waits:
        raise CompileError(f"{kind!r} is not a kind of load", f"Use {' or '.join(waits)}.")
    if (count := static_int(pending, "a count of loads")) < 0:
        raise CompileError(f"a count of loads cannot be negative, as {count} is")
    instruction, operand = waits[kind].instruction, waits[kind].operand(count)
    intrinsic(
        f"llvm.amdgcn.s.{instruction}", ir.constant(INT32 if instruction == "waitcnt" else INT16, operand)
    )


@builtin
def schedule_barrier() -> None:
    """The compiler moves no instruction across this point."""
    require("schedule_hints", "AMD scheduling hints")
    intrinsic("llvm.amdgcn.sched.barrier", ir.constant(INT32, 0))


@builtin
def schedule_group(kind: str, count: int) -> None:
    """Successive calls spell out the order of the code before them: `count` instructions of `kind` come next."""
    require("schedule_hints", "AMD scheduling hints")
    if kind not in _CLASSES:
        raise CompileError(f"{kind!r} is not a class of instructions", f"Use one of {', '.join(_CLASSES)}.")
    operands = _CLASSES[kind], static_int(count, "a count of instructions"), 0
    intrinsic("llvm.amdgcn.sched.group.barrier", *(ir.constant(INT32, operand) for operand in operands))


@builtin
def set_priority(level: int) -> None:
    """Of the waves that share a SIMD, the one with the highest level, 0 to 3, issues first."""
    require("schedule_hints", "AMD wave priorities")
    level = static_int(level, "a priority")
    if not 0 <= level <= 3:
        raise CompileError(f"a priority must be 0 to 3, not {level}")
    intrinsic("llvm.amdgcn.s.setprio", ir.constant(INT16, level))
