"""Built-ins for NVIDIA's asynchronous copies, matrix loads and warpgroup instructions: one instruction each.

PTX's manual gives the rules for using them. An array that comes with no index stands for the address of its
first element, so pass a view such as `tiles[stage]`.
"""

from dataclasses import dataclass, replace
from typing import Any

from crosswave import ir
from crosswave.dtypes import FLOAT32, INT32, UINT16, UINT32, UINT64, DType
from crosswave.errors import CompileError
from crosswave.lang import arithmetic
from crosswave.lang.arrays import Array, Memory, element_view
from crosswave.lang.casts import bitcast, to_ir
from crosswave.lang.context import builder, builtin, require
from crosswave.lang.machine import address, ptx
from crosswave.lang.matrix import note_instruction
from crosswave.lang.values import Native, Scalar, Vector, describe, pack, static_int

_OPERAND_NAMES = {"float16": "f16", "bfloat16": "bf16", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
_SWIZZLE_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


@dataclass(frozen=True, eq=False)
class TensorMap(Native):
    """What a `cw.nvidia.TensorMap` argument is inside a kernel."""

    dtype: DType
    box: tuple[int, ...]
    swizzle: int
    _memory: Memory

    def __str__(self) -> str:
        return f"a tensor map of {self.box} {self.dtype.name} tiles"


def _word(integer: Any) -> ir.Value:
    return to_ir(integer, UINT32)


def _one_of(value: Any, choices: Any, what: str) -> int:
    number = static_int(value, what)
    if number not in choices:
        shown = (
            f"{choices[0]} to {choices[-1]} in steps of {choices.step}"
            if isinstance(choices, range)
            else choices
        )
        raise CompileError(f"{what} must be {shown}, not {number}")
    return number


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"


@builtin
def load_matrices(array: Array, index: Any, transposed: bool = False) -> Vector:
    """`ldmatrix`: four 8x8 matrices of 16-bit elements. Lanes 8i to 8i + 7 name the rows of matrix i."""
    require("load_matrices", "ldmatrix")
    row = address(element_view(array, index), "shared")
    if array.dtype.itemsize != 2:
        raise CompileError(f"ldmatrix loads 16-bit elements, but this is {describe(array)}")
    text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 {_registers(0, 4)}, [$4];"
    return bitcast(pack(list(ptx(text, [row], [UINT32] * 4))), array.dtype)


@builtin
def copy_async(
    destination: Array, index: Any, source: Array, source_index: Any, count: int, where: Any = True
) -> None:
    """`cp.async`: start copying 4, 8 or 16 aligned bytes to shared memory, or zeros unless `where` holds."""
    require("async_copy", "cp.async")
    count = static_int(count, "a count")
    target = address(element_view(destination, index, count), "shared")
    origin = address(element_view(source, source_index, count, where), "global")
    size = _one_of(count * source.dtype.itemsize, (4, 8, 16), "the number of bytes")
    cache = "cg" if size == 16 else "ca"  # Only whole 16-byte copies may bypass L1.
    wanted = _word(arithmetic.where(where, size, 0))
    ptx(f"cp.async.{cache}.shared.global [$0], [$1], {size}, $2;", [target, origin, wanted])


@builtin
def commit_copies() -> None:
    """Close a batch of `copy_async` calls."""
    require("async_copy", "cp.async")
    ptx("cp.async.commit_group;")


@builtin
def wait_for_copies(pending: int = 0) -> None:
    """Wait until at most `pending` of this thread's batches are unfinished."""
    require("async_copy", "cp.async")
    ptx(f"cp.async.wait_group {_one_of(pending, range(64), 'a count of batches')};")


@builtin
def named_barrier(name: Any, threads: int) -> None:
    """A barrier for some whole warps of the group. Names run from 1 to 15."""
    require("async_copy", "named barriers")
    ptx(f"bar.sync $0, {_one_of(threads, range(32, 1025, 32), 'a count of threads')};", [_word(name)])


@builtin
def set_registers(count: int, increase: bool) -> None:
    """`setmaxnreg`: hand registers between warpgroups. It needs `cw.occupancy`."""
    require("warpgroup_matrix", "setmaxnreg")
    count = _one_of(count, range(24, 257, 8), "a count of registers")
    ptx(f"setmaxnreg.{'inc' if increase else 'dec'}.sync.aligned.u32 {count};")


@builtin
def cluster(size: int) -> Any:
    """Run this many consecutive groups as a cluster, and give this group's rank in it."""
    require("clusters", "clusters")
    builder().kernel.cluster_size = _one_of(size, range(1, 9), "a cluster's size")
    if size == 1:
        return 0
    (rank,) = ptx("mov.u32 $0, %cluster_ctarank;", results=[INT32])
    return Scalar(builder().assume(rank, ir.Facts(0, size - 1)), weak=True)


@builtin
def cluster_barrier() -> None:
    """`cw.barrier` for every group of the cluster."""
    require("clusters", "clusters")
    ptx("barrier.cluster.arrive; barrier.cluster.wait;")


def _barrier(array: Any, index: Any) -> ir.Value:
    require("tensor_copy", "transaction barriers")
    if not isinstance(array, Array) or array.dtype != UINT64 or array.ndim != 1:
        raise CompileError(f"barriers are a 1-D uint64 array in shared memory, but this is {describe(array)}")
    return address(array._select(index), "shared")


@builtin
def initialise_barrier(barriers: Array, index: Any, arrivals: Any) -> None:
    """`mbarrier.init`. A phase ends when this many arrivals, and all the expected bytes, have come."""
    ptx("mbarrier.init.shared::cta.b64 [$0], $1;", [_barrier(barriers, index), _word(arrivals)])


@builtin
def arrive(barriers: Array, index: Any, expecting: Any = None, rank: Any = None) -> None:
    """Arrive at a barrier, `expecting` so many bytes from `load_tile`, or else in the cluster's group `rank`."""
    place = _barrier(barriers, index)
    if rank is not None and expecting is not None:
        raise CompileError("bytes can be expected only at a barrier of this group")
    if rank is not None:
        (remote,) = ptx("mapa.shared::cluster.u32 $0, $1, $2;", [place, _word(rank)], [UINT32])
        ptx("mbarrier.arrive.shared::cluster.b64 _, [$0];", [remote])
    elif expecting is not None:
        ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", [place, _word(expecting)])
    else:
        ptx("mbarrier.arrive.shared::cta.b64 _, [$0];", [place])


@builtin
def hold_for_copies(barriers: Array, index: Any) -> None:
    """`cp.async.mbarrier.arrive`: the phase cannot end before this thread's `copy_async` calls so far have."""
    ptx("cp.async.mbarrier.arrive.shared::cta.b64 [$0];", [_barrier(barriers, index)])


@builtin
def wait_for_phase(barriers: Array, index: Any, parity: Any) -> None:
    """Wait for the end of the latest phase of this parity. A new barrier is past a phase of parity 1."""
    attempt = "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;"
    ptx(
        f"{{ .reg .pred done; again: {attempt} @!done bra again; }}",
        [_barrier(barriers, index), _word(parity)],
    )


@builtin
def fence_async() -> None:
    """Make this thread's stores to shared memory visible to the copy engine and to `warpgroup_multiply`."""
    require("tensor_copy", "asynchronous proxy")
    ptx("fence.proxy.async.shared::cta;")


def _tile_operands(tiles: Any, position: tuple[Any, ...], written: bool = False) -> list[ir.Value]:
    require("tensor_copy", "tensor copy engine")
    if not isinstance(tiles, TensorMap) or len(position) != len(tiles.box):
        raise CompileError(f"expected a tensor map and a position in it, but this is {describe(tiles)}")
    operands = [tiles._memory.value, ir.constant(INT32, 0)]
    descriptor = builder().compute("address", operands, ir.Type(UINT64), dtype=UINT64, written=written)
    return [descriptor, *(to_ir(coordinate, INT32) for coordinate in reversed(position))]


@builtin
def prefetch_map(tiles: TensorMap) -> None:
    """Start fetching the map's descriptor, for which its first copy would otherwise wait."""
    ptx("prefetch.tensormap [$0];", _tile_operands(tiles, (0,) * len(tiles.box))[:1])


@builtin
def load_tile(
    destination: Array,
    tiles: TensorMap,
    position: tuple[Any, ...],
    barriers: Array,
    index: Any,
    ranks: int = 0,
    tap: tuple[Any, ...] = (),
) -> None:
    """Start copying the tile with its corner at `position`; its bytes count towards the barrier.

    `ranks` is a mask of the cluster's groups, each of which then receives the tile and the bytes. For a
    map with windows, `position` is the first window's corner, and `tap` the row and column within each.
    """
    operands = [address(destination, "shared"), _barrier(barriers, index), *_tile_operands(tiles, position)]
    mode = ".im2col" if tap else ""
    text = f"cp.async.bulk.tensor.{len(position)}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes"
    arguments = f"[$0], [$2, {_registers(3, len(position))}], [$1]"
    if tap:
        arguments += f", {_registers(len(operands), len(tap))}"
        operands += [to_ir(offset, UINT16) for offset in reversed(tap)]
    if static_int(ranks, "a mask of ranks"):
        ptx(f"{text}.multicast::cluster {arguments}, ${len(operands)};", [*operands, to_ir(ranks, UINT16)])
    else:
        ptx(f"{text} {arguments};", operands)


@builtin
def store_tile(tiles: TensorMap, position: tuple[Any, ...], source: Array) -> None:
    """Start copying a tile out of shared memory. What falls outside the array is dropped."""
    operands = [address(source, "shared"), *_tile_operands(tiles, position, written=True)]
    text = f"cp.async.bulk.tensor.{len(position)}d.global.shared::cta.bulk_group"
    ptx(f"{text} [$1, {_registers(2, len(position))}], [$0];", operands)


@builtin
def commit_stores() -> None:
    """Close a batch of `store_tile` calls."""
    require("tensor_copy", "tensor copy engine")
    ptx("cp.async.bulk.commit_group;")


@builtin
def wait_for_stores(pending: int = 0) -> None:
    """Wait until at most `pending` of this thread's batches are still reading shared memory."""
    require("tensor_copy", "tensor copy engine")
    ptx(f"cp.async.bulk.wait_group.read {_one_of(pending, range(64), 'a count of batches')};")


@dataclass(frozen=True, eq=False)
class SharedMatrix(Native):
    """An operand of `warpgroup_multiply`."""

    dtype: DType
    transposed: bool
    _start: Any
    """The descriptor's low word, which counts the address in 16 bytes."""
    _layout: int

    @builtin
    def advanced(self, count: int) -> "SharedMatrix":
        """The same arrangement, so many elements further on. It costs one addition."""
        distance, spare = divmod(static_int(count, "a count of elements") * self.dtype.itemsize, 16)
        if spare:
            raise CompileError(f"a matrix moves 16 bytes at a time, not by {count} {self.dtype.name}")
        return replace(self, _start=self._start + distance)

    def _descriptor(self) -> ir.Value:
        return bitcast(pack([_word(self._start), _word(self._layout)]), UINT64)[0].value


@builtin
def shared_matrix(
    start: Array, swizzle: int, leading: int, stride: int, transposed: bool = False
) -> SharedMatrix:
    """Describe a swizzled tile, by PTX's leading and stride byte offsets. If `transposed`, k is not contiguous."""
    require("warpgroup_matrix", "wgmma")
    mode = _SWIZZLE_MODES[_one_of(swizzle, tuple(_SWIZZLE_MODES), "a swizzle")]
    # Offsets within a cluster's shared memory have the group's rank in their upper bits.
    low = (Scalar(address(start, "shared")) & 0x3FFFF) >> 4 | (leading >> 4) << 16
    return SharedMatrix(start.dtype, transposed, low, stride >> 4 | mode << 30)


def _update(accumulators: Any, text: str, operands: list[ir.Value]) -> None:
    """Pass the accumulators through an instruction, so that LLVM moves no use of them across it."""
    places = []
    for array in accumulators if isinstance(accumulators, tuple) else (accumulators,):
        if not isinstance(array, Array) or array.dtype != FLOAT32 or array.ndim != 1:
            raise CompileError(f"accumulators are a 1-D private float32 array, but this is {describe(array)}")
        places += [(array, index) for index in range(static_int(array.size, "the number of accumulators"))]
    updated = ptx(text, operands, updates=[array[index].value for array, index in places])
    for (array, index), value in zip(places, updated, strict=True):
        array[index] = Scalar(value)


@builtin
def warpgroup_fence(accumulators: Array | tuple[Array, ...]) -> None:
    """`wgmma.fence`: needed between ordinary use of the accumulators and `warpgroup_multiply`."""
    require("warpgroup_matrix", "wgmma")
    _update(accumulators, "wgmma.fence.sync.aligned;", [])


def _operand_types(a: Any, b: Any) -> str:
    is_left = isinstance(a, SharedMatrix) or (isinstance(a, Vector) and len(a) * a.dtype.itemsize == 16)
    if is_left and isinstance(b, SharedMatrix):
        names = [_OPERAND_NAMES.get(each.dtype.name, "") for each in (a, b)]
        if all(names) and (a.dtype == b.dtype or a.dtype.itemsize == b.dtype.itemsize == 1):
            return ".".join(names)
    raise CompileError(
        "the operands must come from shared_matrix, and be both float16, both bfloat16, "
        "or each float8_e4m3fn or float8_e5m2",
        "The left one may also be a vector of 16 bytes.",
    )


@builtin
def warpgroup_multiply(
    accumulators: Array, a: SharedMatrix | Vector, b: SharedMatrix, accumulate: Any = True
) -> None:
    """`wgmma`: four warps start a product of 64 rows and 32 bytes of depth, with n / 2 accumulators each.

    `a` may be in registers: each warp's 16 rows, as a left fragment of `cw.matrix_unit`.
    """
    require("warpgroup_matrix", "wgmma")
    types = _operand_types(a, b)
    count = _one_of(accumulators.size, range(4, 129, 4), "the number of accumulators")
    name = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k{32 // b.dtype.itemsize}.f32.{types}"
    note_instruction(name)
    if isinstance(a, SharedMatrix):
        left, spelling, transposed = [a._descriptor()], f"${count + 2}", [a.transposed, b.transposed]
    else:
        left = [word.value for word in bitcast(a, UINT32)]
        spelling, transposed = _registers(count + 2, len(left)), [b.transposed]
    if b.dtype.itemsize == 1:
        if any(transposed):
            raise CompileError("wgmma cannot transpose 8-bit floats", "Make k the contiguous axis of both.")
        transposed = []
    options = ", ".join(["keep", "1", "1", *(str(int(each)) for each in transposed)])
    multiply = f"{name} {_registers(0, count)}, {spelling}, ${count}, {options};"
    text = f"{{ .reg .pred keep; setp.ne.b32 keep, ${count + 1}, 0; {multiply} }}"
    _update(accumulators, text, [b._descriptor(), _word(accumulate), *left])


@builtin
def warpgroup_commit() -> None:
    """Close a batch of `warpgroup_multiply` calls."""
    require("warpgroup_matrix", "wgmma")
    ptx("wgmma.commit_group.sync.aligned;")


@builtin
def warpgroup_wait(accumulators: Array | tuple[Array, ...], pending: int = 0) -> None:
    """Wait until at most `pending` batches are unfinished."""
    require("warpgroup_matrix", "wgmma")
    _update(
        accumulators, f"wgmma.wait_group.sync.aligned {_one_of(pending, range(8), 'a count of batches')};", []
    )
