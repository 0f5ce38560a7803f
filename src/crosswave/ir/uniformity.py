"""How values differ between the lanes of a wave, and where the lanes part ways.

A back end that runs a wave in SIMD registers keeps a uniform value in a scalar, branches on it, and reads
memory at evenly spaced offsets with one load.
"""

from collections.abc import Callable, Iterable
from math import gcd
from typing import NamedTuple

from crosswave.dtypes import is_integer
from crosswave.ir import opcodes
from crosswave.ir.nodes import Constant, Kernel, Operation, Pointer, Region, Value


class Shape(NamedTuple):
    """With a stride, each active lane holds `first + stride * lane`, in arithmetic that wraps at 64 bits.

    Lane 0 may be inactive, so `first` need not be a number that the value's type or facts allow.
    """

    stride: int | None
    multiple: int = 1
    """A power of two that divides `first`, where the stride is not zero."""
    wraps: bool = False
    """The stride holds only in arithmetic that wraps as the value's own, narrower type does."""
    loaded: bool = False
    """It has no stride and comes from memory, so it is not worth searching for a pattern at run time."""

    def join(self, other: "Shape") -> "Shape":
        if self.stride is not None and self.stride == other.stride:
            return Shape(self.stride, min(self.multiple, other.multiple), self.wraps or other.wraps)
        return LOADED if self.loaded or other.loaded else IRREGULAR


UNIFORM = Shape(0)
IRREGULAR = Shape(None)
LOADED = Shape(None, loaded=True)

LINEAR = frozenset({"add", "subtract", "multiply", "shift_left", "convert", "bitcast", "assume", "select"})
"""Where a stride is proved, these opcodes act on `first`, in 64 bits. The others act on lane 0."""

_LARGEST_STRIDE = 1 << 30
_CUT = opcodes.COMPARISONS | {"minimum", "maximum", "divide", "remainder"}


class Uniformity:
    """The analysis of one kernel.

    With `guess`, it also takes for granted what holds for all but a few waves: that `i < n` is uniform, say,
    or that `i % n` is consecutive. The code must test each value in `guesses`, and start the wave again
    without them if one fails. So guessing stops at the first operation whose effect another thread can see.

    With `anywhere`, a wave may start at any thread. A guess that can be tested before the wave runs is then one of
    the `cuts` instead: the caller ends a wave where it would fail.
    """

    def __init__(self, kernel: Kernel, wave_size: int, guess: bool = False, anywhere: bool = False) -> None:
        self.wave_size = wave_size
        self._thread = Shape(1, 1 if anywhere else wave_size)
        self._may_cut = guess and anywhere
        self.guesses: set[Value] = set()
        self.cuts: dict[Value, None] = {}
        self.foreseeable = set(kernel.body.parameters)
        """Values that have a stride, and are safe to compute for any thread, even one that never comes to them."""
        self.divergent: set[tuple[Operation, str]] = set()
        """Each label, with "exit" or "repeat", at which lanes may arrive by that jump at different times."""
        self.leaky: set[Operation] = set()
        """The `if`s and labels that some lanes may jump out of while others stay."""
        self._shapes = dict.fromkeys(kernel.body.parameters, UNIFORM)
        self._enclosing: list[Operation] = []
        # Every assumption starts at its best and only worsens, so this ends.
        self._changed = True
        while self._changed:
            self._changed = False
            self._may_guess = guess
            self.guesses.clear()
            self._region(kernel.body)

    def shape(self, value: Value) -> Shape:
        return UNIFORM if isinstance(value, Constant) else self._shapes[value]

    def is_uniform(self, value: Value) -> bool:
        return self.shape(value).stride == 0

    def splits(self, operation: Operation) -> bool:
        """Whether some lanes may wait within an `if` or a label while others run."""
        if operation.opcode == "if":
            return not self.is_uniform(operation.operands[0])
        return (operation, "exit") in self.divergent or (operation, "repeat") in self.divergent

    def _region(self, region: Region) -> None:
        for operation in region.operations:
            if operation.regions:
                self._construct(operation)
            elif operation.opcode in opcodes.JUMPS:
                self._jump(operation)
            elif operation.results:
                self._shapes.update(dict.fromkeys(operation.results, self._result(operation)))
            self._may_guess = self._may_guess and not _has_effect(operation)

    def _construct(self, operation: Operation) -> None:
        if operation.opcode == "loop":
            (body,) = operation.regions
            self._may_guess = self._may_guess and not any(map(_has_effect, body.walk()))
            self._merge(body.parameters, map(self.shape, operation.operands))
        self._enclosing.append(operation)
        for region in operation.regions:
            self._region(region)
        self._enclosing.pop()
        for result in operation.results:
            self._shapes.setdefault(result, UNIFORM)

    def _jump(self, jump: Operation) -> None:
        label = jump.attributes.get("label")
        others_wait = False
        for construct in reversed(self._enclosing):
            if construct is label:
                break
            others_wait = others_wait or self.splits(construct)
            if others_wait:
                self.leaky.add(construct)
        if label is None:
            return
        # Lanes that have left a loop do not hold up the next iteration, but the reverse is so.
        if (others_wait or (label, "repeat") in self.divergent) and (
            label,
            jump.opcode,
        ) not in self.divergent:
            self.divergent.add((label, jump.opcode))
            self._changed = True
        shapes = [self.shape(operand) for operand in jump.operands]
        if (label, jump.opcode) in self.divergent:
            shapes = [shape.join(IRREGULAR) for shape in shapes]
        self._merge(label.results if jump.opcode == "exit" else label.regions[0].parameters, shapes)

    def _merge(self, values: Iterable[Value], shapes: Iterable[Shape]) -> None:
        for value, shape in zip(values, shapes, strict=True):
            before = self._shapes.setdefault(value, shape)
            self._shapes[value] = before.join(shape)
            self._changed = self._changed or self._shapes[value] != before

    def _result(self, operation: Operation) -> Shape:
        opcode, operands = operation.opcode, operation.operands
        if opcode in opcodes.PURE:
            shape = self._pure(operation)
            if self._may_cut and self._is_foreseeable(operation, shape):
                self.foreseeable.add(operation.result)
            return shape
        if opcode in ("thread_index", "group_index"):
            self.foreseeable.add(operation.result)
        if opcode == "thread_index":
            return self._thread
        if opcode == "load":
            uniform = operands[0].type.space != "private" and all(map(self.is_uniform, operands))
        elif opcode == "shuffle":
            uniform = any(map(self.is_uniform, operands))
        else:
            uniform = opcode in ("allocate", "group_index", "ballot", "uniform")
        return UNIFORM if uniform else LOADED

    def _pure(self, operation: Operation) -> Shape:
        shapes = [self.shape(operand) for operand in operation.operands]
        if all(shape.stride == 0 for shape in shapes):
            return UNIFORM
        if any(shape.loaded for shape in shapes):
            return LOADED
        if all(shape.stride is not None for shape in shapes):
            proved = self._linear(operation) if operation.opcode in LINEAR else self._within_block(operation)
            if proved:
                return proved
        if self._may_cut and self._can_cut(operation) and (cut := self._guess(operation)):
            self.cuts[operation.result] = None
            return cut
        guessed = self._guess(operation) if self._may_guess else None
        if guessed:
            self.guesses.add(operation.result)
        return guessed or IRREGULAR

    def _has_foreseeable_operands(self, operation: Operation) -> bool:
        return all(isinstance(each, Constant) or each in self.foreseeable for each in operation.operands)

    def _is_foreseeable(self, operation: Operation, shape: Shape) -> bool:
        if operation.result in self.cuts:
            return True
        if (
            shape.stride is None
            or operation.result in self.guesses
            or not self._has_foreseeable_operands(operation)
        ):
            return False
        if operation.opcode in ("divide", "remainder"):
            divisor = operation.operands[1]
            return isinstance(divisor, Constant) and divisor.number > 0
        # Which of the numbers that wrap alike is meant shows only near a thread that is active.
        return not shape.stride or not self.may_wrap(operation)

    def _can_cut(self, operation: Operation) -> bool:
        """Whether it is simple to say at which thread the result leaves its pattern."""
        if operation.opcode not in _CUT or not self._has_foreseeable_operands(operation):
            return False
        if not all(map(self.is_modest, operation.operands)):
            return False
        strides = [self.shape(each).stride for each in operation.operands]
        if operation.opcode in ("divide", "remainder"):
            return strides == [1, 0] and all(each.facts.low >= 0 for each in operation.operands)
        return strides in ([1, 0], [0, 1], [-1, 0], [0, -1])

    def is_modest(self, value: Value) -> bool:
        """Whether 64-bit arithmetic on its `first` and its stride is exact."""
        return not self.shape(value).wraps and max(-value.facts.low, value.facts.high) < 1 << 62

    def may_wrap(self, operation: Operation) -> bool:
        """Whether a linear operation's 64-bit `first` might be right in no more bits than its type has."""
        dtype = operation.result.dtype
        if dtype.itemsize == 8:
            return False
        if any(self.shape(operand).wraps for operand in operation.operands):
            return True
        if operation.opcode in ("convert", "bitcast"):
            return not operation.operands[0].facts.fits(dtype)
        return operation.opcode not in ("select", "assume") and not operation.attributes.get("exact")

    def _terms(self, value: Value) -> tuple[int, int]:
        """The stride of a value that has one, and a power of two that divides its `first`."""
        shape = self.shape(value)
        return (shape.stride, shape.multiple) if shape.stride else (0, value.facts.multiple)

    def _linear(self, operation: Operation) -> Shape | None:
        result, operands = operation.result, operation.operands
        if isinstance(result.type, Pointer) or not is_integer(result.dtype) or result.type.width > 1:
            return None
        if self.shape(operands[0]).wraps and result.dtype.itemsize > operands[0].dtype.itemsize:
            return None
        terms = self._linear_terms(operation)
        if terms is None or abs(terms[0]) > _LARGEST_STRIDE:
            return None
        stride, multiple = terms
        if not stride:
            return UNIFORM
        # Facts that leave enough of the type unused show which of the numbers that wrap alike is meant.
        width = result.facts.high - result.facts.low + 2 * abs(stride) * self.wave_size
        modulus = 1 << 8 * result.dtype.itemsize
        return Shape(stride, min(multiple, modulus // 2), self.may_wrap(operation) and width >= modulus)

    def _linear_terms(self, operation: Operation) -> tuple[int, int] | None:
        opcode, operands = operation.opcode, operation.operands
        if len(operands) == 1:
            return self._terms(operands[0])
        left, right = operands[-2:]
        (stride, multiple), (right_stride, right_multiple) = self._terms(left), self._terms(right)
        if opcode == "select":
            return (stride, min(multiple, right_multiple)) if stride == right_stride else None
        if opcode in ("add", "subtract"):
            stride += right_stride if opcode == "add" else -right_stride
            return stride, min(multiple, right_multiple)
        if not isinstance(right, Constant):
            return None
        factor = right.number if opcode == "multiply" else 1 << right.number % 64
        return stride * factor, multiple * (factor & -factor)

    def _within_block(self, operation: Operation) -> Shape | None:
        """A wave's values may all lie in one aligned block, so that they differ in their low bits alone."""
        opcode = operation.opcode
        if len(operation.operands) != 2:
            return None
        moving, fixed = operation.operands
        if opcode == "less_equal" or (opcode in opcodes.BITWISE and self.is_uniform(moving)):
            moving, fixed = fixed, moving
        stride, multiple = self._terms(moving)
        block = 1 << (stride * (self.wave_size - 1)).bit_length()
        if stride <= 0 or multiple < block or not self.is_uniform(fixed):
            return None
        if opcode == "shift_right":
            return UNIFORM if fixed.facts.low >= block.bit_length() - 1 else None
        if opcode == "and" and isinstance(fixed, Constant) and fixed.number % block == block - 1:
            return Shape(stride, multiple)
        if fixed.facts.multiple < block:
            return None
        natural = moving.facts.low >= 0 and fixed.facts.low >= 0
        if opcode in ("and", "less", "less_equal") or (opcode == "divide" and natural):
            return UNIFORM
        if opcode in ("or", "xor") or (opcode == "remainder" and natural):
            return Shape(stride, gcd(multiple, fixed.facts.multiple))
        return None

    def _guess(self, operation: Operation) -> Shape | None:
        opcode, operands = operation.opcode, operation.operands
        strides = [self.shape(operand).stride for operand in operands]
        if None in strides:
            # The last step of dividing by a run-time number through its reciprocal.
            divides = opcode == "shift_right" and strides[1] == 0 and not isinstance(operands[1], Constant)
            return UNIFORM if divides else None
        if opcode == "convert" and is_integer(operation.result.dtype):
            # It widens a number that may have wrapped.
            run = 1 << 8 * operands[0].dtype.itemsize
            return Shape(strides[0]) if self._spans_waves(run, strides[0] or 0) else None
        if opcode not in _RUNS or all(strides):
            return None
        moving, fixed = operands if strides[0] else operands[::-1]
        stride = strides[0] or strides[1] or 0
        if not strides[0] and opcode in ("shift_right", "divide", "remainder"):
            return None
        run = min(_RUNS[opcode](fixed), moving.facts.high - moving.facts.low + 1)
        if not self._spans_waves(run, stride):
            return None
        return Shape(stride) if opcode in ("remainder", "and", "minimum", "maximum") else UNIFORM

    def _spans_waves(self, run: int, stride: int) -> bool:
        """A guess is worth making only if it holds for most waves."""
        return run > 2 * self.wave_size * abs(stride)


def _low_ones(mask: Value) -> int:
    return (mask.number + 1) & ~mask.number if isinstance(mask, Constant) else 0


_RUNS: dict[str, Callable[[Value], int]] = {
    **dict.fromkeys(opcodes.COMPARISONS | {"minimum", "maximum"}, lambda bound: 1 << 64),
    **dict.fromkeys(("divide", "remainder"), lambda divisor: divisor.facts.high),
    "shift_right": lambda distance: 1 << min(max(distance.facts.high, 0), 64),
    "and": _low_ones,
}
"""From an opcode's uniform operand: over how many consecutive numbers the result may keep to one pattern."""


def _has_effect(operation: Operation) -> bool:
    if operation.opcode in opcodes.MEMORY:
        return operation.opcode != "load" and operation.operands[0].type != Pointer("private")
    return operation.opcode == "barrier"
