"""How a wave holds the IR's values.

A uniform value is a scalar. One with a stride is its `first`, an i64 (see `Shape`). Any other is a vector
with an element for each lane. An IR vector is a register of its shape for each of its elements.
"""

from collections.abc import Sequence
from typing import NamedTuple

from crosswave import ir
from crosswave.codegen.cpu.frame import Frame
from crosswave.codegen.cpu.lanes import BYTES, Mask, SimdFunction, int64
from crosswave.codegen.llvm import Register, literal, split_type, type_of, vector_of
from crosswave.dtypes import BFLOAT16, FLOAT16, UINT16, DType, is_signed
from crosswave.ir.uniformity import Uniformity

HALVES = (FLOAT16, BFLOAT16)

FRAME = Register("ptr", "%frame")


def held_type(dtype: DType) -> str:
    """Half types are held as their bits: LLVM would move them through float32, at times by a library call."""
    return type_of(UINT16 if dtype in HALVES else dtype)


def held_constant(value: ir.Constant) -> Register:
    constant = literal(value.dtype, value.number)
    # A half's literal is "0xH" or "0xR" and then its bits.
    return Register("i16", str(int(constant.name[3:], 16))) if value.dtype in HALVES else constant


class Variable(NamedTuple):
    type: str
    address: Register


class Values:
    def __init__(self, function: SimdFunction, uniformity: Uniformity, frame: Frame) -> None:
        self.function = function
        self.uniformity = uniformity
        self.frame = frame
        self._registers: dict[ir.Value, Sequence[Register]] = {}
        self._saved: dict[ir.Value, list[Variable]] = {}

    def types(self, value: ir.Value) -> list[str]:
        stride = self.uniformity.shape(value).stride
        if stride:
            return ["i64"]
        element, width = ("ptr", 1)
        if not isinstance(value.type, ir.Pointer):
            element, width = held_type(value.dtype), value.type.width
        return [element if stride == 0 else vector_of(element, self.function.lanes)] * width

    def variable(self, type: str, lasting: bool) -> Variable:
        """A place in the frame if it must outlast a barrier. Otherwise LLVM keeps it in a register."""
        element, lanes = split_type(type)
        size = BYTES[element] * lanes
        if not lasting:
            return Variable(type, self.function.allocate(type, size))
        return Variable(type, int64(self.frame.reserve(size)))

    def read(self, variable: Variable) -> Register:
        return self.function.load(variable.type, self._address(variable), 1)

    def write(self, variable: Variable, value: Register) -> None:
        self.function.store(value, self._address(variable), 1)

    def _address(self, variable: Variable) -> Register:
        if variable.address.type == "ptr":
            return variable.address
        return self.function.element(FRAME, "i8", variable.address)

    def define(self, value: ir.Value, registers: Sequence[Register]) -> None:
        if value not in self.frame.lasting:
            self._registers[value] = registers
            return
        self._saved[value] = [self.variable(register.type, lasting=True) for register in registers]
        for variable, register in zip(self._saved[value], registers, strict=True):
            self.write(variable, register)

    def held(self, value: ir.Value) -> Sequence[Register]:
        if isinstance(value, ir.Constant):
            return [held_constant(value)]
        if value in self._saved:
            return [self.read(variable) for variable in self._saved[value]]
        return self._registers[value]

    def spread(self, value: ir.Value) -> Sequence[Register]:
        """With an element for each lane, whatever its shape."""
        stride = self.uniformity.shape(value).stride
        if stride:
            return [self.function.ramp(self.in_lane_zero(value), stride)]
        held = self.held(value)
        return held if stride is None else [self.function.splat(scalar) for scalar in held]

    def in_active_lane(self, value: ir.Value, mask: Mask) -> Sequence[Register]:
        """As scalars, from the first lane that is active."""
        if self.uniformity.is_uniform(value):
            return self.held(value)
        lane = self.function.first_active(mask)
        return [self.function.lane_of(vector, lane) for vector in self.spread(value)]

    def shaped_like(self, value: ir.Value, model: ir.Value) -> Sequence[Register]:
        """As `model` is held, which has the same shape or no stride."""
        return self.spread(value) if self.uniformity.shape(model).stride is None else self.held(value)

    def first(self, value: ir.Value) -> Register:
        """The `first` of an integer that has a stride, which may be zero."""
        return self.widen(self.held(value)[0], value.dtype)

    def in_lane_zero(self, value: ir.Value) -> Register:
        return self.narrow(self.held(value)[0], value.dtype)

    def narrow(self, integer: Register, dtype: DType) -> Register:
        return self.function.cast("trunc", integer, held_type(dtype))

    def widen(self, integer: Register, dtype: DType) -> Register:
        return self.function.cast("sext" if is_signed(dtype) else "zext", integer, "i64")
