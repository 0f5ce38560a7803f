"""NVIDIA's built-ins for kernels that are as fast as memory: early starts, long copies and integer sums."""

from typing import Any

from crosswave import ir
from crosswave.codegen.program import AWAIT_PREVIOUS_KERNEL
from crosswave.dtypes import INT32, UINT32
from crosswave.errors import CompileError
from crosswave.lang.arrays import Array, element_view
from crosswave.lang.casts import bitcast, to_ir
from crosswave.lang.context import builtin, require
from crosswave.lang.machine import address, ptx
from crosswave.lang.values import Scalar, Vector, describe, pack


@builtin
def wait_for_previous_kernel() -> None:
    """`griddepcontrol.wait`. A kernel that calls this may start before the one ahead of it in its stream ends.

    Every thread must call it, and until then may touch global memory only through `prefetch_span`.
    """
    require("clusters", "overlapping launches")
    ptx(AWAIT_PREVIOUS_KERNEL)


@builtin
def release_next_kernel() -> None:
    """Once every group has called this, the next kernel may run as far as its `wait_for_previous_kernel`."""
    require("clusters", "overlapping launches")
    ptx("griddepcontrol.launch_dependents;")


def _span(array: Array, index: Any, count: Any) -> list[ir.Value]:
    return [address(element_view(array, index), "global"), to_ir(count * array.dtype.itemsize, UINT32)]


@builtin
def prefetch_span(array: Array, index: Any, count: Any) -> None:
    """Start bringing `count` elements into L2. They must start and end at multiples of 16 bytes."""
    require("tensor_copy", "tensor copy engine")
    ptx("cp.async.bulk.prefetch.L2.global [$0], $1;", _span(array, index, count))


@builtin
def stream_span(
    destination: Array, source: Array, index: Any, count: Any, barriers: Array, barrier: Any
) -> None:
    """`cp.async.bulk`: start copying such a span to shared memory. Its bytes count towards the barrier.

    It is for what is read once, and so is the first that L2 gives up.
    """
    require("tensor_copy", "tensor copy engine")
    place = address(element_view(barriers, barrier), "shared")
    operands = [address(destination, "shared"), *_span(source, index, count), place]
    text = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
    policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
    ptx(f"{{ {policy} {text} [$0], [$1], $2, [$3], policy; }}", operands)


@builtin
def load_from_rank(array: Array, index: Any, rank: Any) -> Vector:
    """The 16 aligned bytes at this place in the shared memory of the cluster's group `rank`."""
    require("clusters", "clusters")
    place = address(element_view(array, index, 16 // array.dtype.itemsize), "shared")
    (remote,) = ptx("mapa.shared::cluster.u32 $0, $1, $2;", [place, to_ir(rank, UINT32)], [UINT32])
    words = ptx("ld.shared::cluster.v4.u32 {$0, $1, $2, $3}, [$4];", [remote], [UINT32] * 4)
    return bitcast(pack(list(words)), array.dtype)


@builtin
def integer_dot(a: Vector, b: Vector, total: Any) -> Any:
    """`dp4a`, or two `dp2a`: adds the products of four 8- or 16-bit integers and four bytes to an int32."""
    require("async_copy", "dp4a")
    for operand, sizes in ((a, (1, 2)), (b, (1,))):
        is_four = isinstance(operand, Vector) and len(operand) == 4
        if not (is_four and operand.dtype.kind in "iu" and operand.dtype.itemsize in sizes):
            raise CompileError(
                f"integer_dot takes four 8- or 16-bit integers and four 8-bit ones, not {describe(operand)}"
            )
    types = ".".join("s32" if each.dtype.kind == "i" else "u32" for each in (a, b))
    names = ("dp4a",) if a.dtype.itemsize == 1 else ("dp2a.lo", "dp2a.hi")
    result = to_ir(total, INT32)
    for name, word in zip(names, bitcast(a, UINT32), strict=True):
        operands = [word.value, bitcast(b, UINT32)[0].value, result]
        (result,) = ptx(f"{name}.{types} $0, $1, $2, $3;", operands, [INT32])
    return Scalar(result)
