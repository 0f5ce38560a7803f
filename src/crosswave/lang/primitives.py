"""Built-ins for groups and waves, and for the compiler itself."""

from functools import partial
from typing import Any

from crosswave import dtypes, ir
from crosswave.dtypes import BOOL, INT32, UINT32, UINT64
from crosswave.errors import CompileError
from crosswave.lang.arithmetic import binary, float_kind, floating
from crosswave.lang.arrays import for_each_element, vector
from crosswave.lang.casts import bitcast, cast, from_parts, parts, to_ir
from crosswave.lang.context import builder, builtin, current
from crosswave.lang.values import Scalar, kind_of, require_integer, static_int
from crosswave.targets import Target


@builtin
def target() -> Target:
    """The chip that is being compiled for, as a compile-time value."""
    return current().target


@builtin
def wave_size() -> int:
    """The number of lanes in a wave, known at compile time."""
    return current().target.wave_size


@builtin
def lane_id() -> Any:
    """This work-item's place in its wave."""
    return current().position.place.thread % wave_size()


@builtin
def wave_id() -> Any:
    """The wave's place in its group. The compiler knows that all its lanes agree, and keeps it once."""
    return current().position.wave


@builtin
def barrier(*, shared_only: bool = False) -> None:
    """Wait for the group, and see its earlier stores. Every work-item that has not returned must arrive.

    With `shared_only`, accesses to global memory are not ordered, and may stay in flight across it.
    """
    builder().append("barrier", shared_only=bool(shared_only))


@builtin
def fence() -> None:
    """Whoever sees an atomic that follows this, and then calls `fence` too, sees the stores that preceded it."""
    builder().append("fence")


@builtin
def wave_barrier() -> None:
    """`barrier` for the wave alone."""
    builder().append("wave_barrier")


@builtin
def shuffle(value: Any, lane: Any) -> Any:
    """`value` as another lane of the wave has it. That lane must be making the same call."""
    require_integer(lane, "a lane")
    source = to_ir(lane & (wave_size() - 1), INT32)
    return for_each_element(lambda number: _shuffle_number(number, source), value)


def _shuffle_number(number: Any, source: ir.Value) -> Any:
    kind = kind_of(number)
    if not isinstance(number, Scalar):
        return number
    if dtypes.is_complex(kind.dtype):
        return from_parts(*(_shuffle_number(part, source) for part in parts(number)))

    def exchange(word: Any) -> Scalar:
        return Scalar(builder().compute("shuffle", [to_ir(word, UINT32), source], ir.Type(UINT32)))

    held = number.value.dtype
    if held.itemsize == 8:
        moved = bitcast(vector(*map(exchange, bitcast(number, UINT32))), held)[0]
    elif dtypes.is_float(held):
        bits = dtypes.as_dtype(f"u{held.itemsize}")
        moved = bitcast(cast(exchange(bitcast(number, bits)), bits), held)
    else:
        moved = exchange(number)
    return Scalar(to_ir(moved, held), kind.weak)


@builtin
def ballot(condition: Any) -> Scalar:
    """A uint64 in which bit n is set if lane n makes this call with a true condition."""
    return Scalar(builder().compute("ballot", [to_ir(condition, BOOL)], ir.Type(UINT64)))


@builtin
def fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z` with one rounding."""
    return for_each_element(lambda *numbers: floating("fma", float_kind(*numbers), *numbers), x, y, z)


@builtin
def rounded_multiply(x: Any, y: Any) -> Any:
    """`x * y`, rounded by itself: unlike `*`, it never contracts with a later addition into `fma`."""
    return for_each_element(partial(binary, "multiply", exact=True), x, y)


@builtin
def occupancy(groups: int) -> None:
    """Ask that this many groups fit on a multiprocessor at once. The compiler limits registers to suit."""
    count = static_int(groups, "an occupancy")
    if count < 1:
        raise CompileError(f"an occupancy must be at least 1, not {count}", "Leave it out to set no limit.")
    builder().kernel.occupancy = count
