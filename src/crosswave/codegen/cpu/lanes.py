"""Vector idioms, on top of the LLVM text builder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from crosswave.codegen.llvm import Function, Module, Register, int32, split_type, vector_of, zero

Mask = Register | None
"""The active lanes. None stands for all of them."""

# Without these, LLVM splits 512-bit vectors in two for the processors that it thinks prefer that.
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'

BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}

LINE_BYTES = 64

_ROLLED = "!1000000"


def new_module() -> Module:
    module = Module()
    options = '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.isvectorized", i32 1}'
    # A loop's options must refer to themselves, so this node cannot wait to be given a number.
    module.definitions.append(f"{_ROLLED} = distinct !{{{_ROLLED}, {options}}}")
    return module


def int64(number: int) -> Register:
    return Register("i64", str(number))


def like(model: Register, element: str) -> str:
    """A type with as many lanes as `model`."""
    return vector_of(element, split_type(model.type)[1])


def filled(type: str, number: int) -> Register:
    """An integer constant, in every lane of `type`."""
    element, lanes = split_type(type)
    return Register(type, str(number) if lanes == 1 else f"splat ({element} {number})")


def integers(element: str, numbers: Iterable[int]) -> Register:
    """A constant vector. The numbers wrap into the element type."""
    modulus = 1 << int(element[1:])
    items = [f"{element} {number % modulus}" for number in numbers]
    return Register(vector_of(element, len(items)), f"<{', '.join(items)}>")


class SimdFunction(Function):
    """A function whose vectors hold one work-item in each of `lanes` lanes."""

    def __init__(self, module: Module, header: str, lanes: int) -> None:
        super().__init__(module, header)
        self.lanes = lanes
        self.mask_type = vector_of("i1", lanes)

    def permute(self, first: Register, indices: Sequence[int], second: Register | None = None) -> Register:
        second = second or zero(first.type)
        type = vector_of(split_type(first.type)[0], len(indices))
        return self.compute(type, f"shufflevector {first}, {second}, {integers('i32', indices)}")

    def concatenate(self, vectors: Sequence[Register]) -> Register:
        """Vectors of one type, end to end, and then zeros up to a power of two of them."""
        while len(vectors) > 1:
            indices = range(2 * split_type(vectors[0].type)[1])
            seconds = [*vectors[1::2], None]
            vectors = [self.permute(a, indices, b) for a, b in zip(vectors[::2], seconds, strict=False)]
        return vectors[0]

    def reinterpret(self, elements: Sequence[Register], element_type: str) -> list[Register]:
        """In each lane, the bytes of all the elements, cut into elements of another type."""
        source_bits, result_bits = 8 * BYTES[split_type(elements[0].type)[0]], 8 * BYTES[element_type]
        source, result = (like(elements[0], f"i{bits}") for bits in (source_bits, result_bits))
        pieces = [self.cast("bitcast", element, source) for element in elements]
        words = []
        if result_bits <= source_bits:
            for piece in pieces:
                for distance in range(0, source_bits, result_bits):
                    moved = self.binary("lshr", piece, filled(source, distance))
                    words.append(self.cast("trunc", moved, result))
        else:
            for number, piece in enumerate(pieces):
                distance = number * source_bits % result_bits
                moved = self.binary("shl", self.cast("zext", piece, result), filled(result, distance))
                words.append(self.binary("or", words.pop(), moved) if distance else moved)
        return [self.cast("bitcast", word, like(word, element_type)) for word in words]

    def splat(self, scalar: Register) -> Register:
        type = vector_of(scalar.type, self.lanes)
        if not scalar.name.startswith("%"):
            return Register(type, f"splat ({scalar})")
        seed = self.with_lane(Register(type, "poison"), int32(0), scalar)
        return self.compute(
            type, f"shufflevector {seed}, {type} poison, {zero(vector_of('i32', self.lanes))}"
        )

    def steps(self, type: str, stride: int) -> Register:
        """Each lane's number, times `stride`."""
        return integers(split_type(type)[0], (stride * lane for lane in range(self.lanes)))

    def ramp(self, first: Register, stride: int) -> Register:
        return self.binary("add", self.splat(first), self.steps(first.type, stride))

    def lane_of(self, vector: Register, lane: Register) -> Register:
        return self.compute(split_type(vector.type)[0], f"extractelement {vector}, {lane}")

    def with_lane(self, vector: Register, lane: Register, scalar: Register) -> Register:
        return self.compute(vector.type, f"insertelement {vector}, {scalar}, {lane}")

    def freeze(self, value: Register) -> Register:
        """An inactive lane may break an operation's promises, which makes it poison until it is frozen."""
        return self.compute(value.type, f"freeze {value}")

    def explicit(self, mask: Mask) -> Register:
        return mask or filled(self.mask_type, 1)

    def restrict(self, mask: Mask, condition: Register) -> Register:
        # Unlike `and`, `select` keeps an inactive lane's poison out of the result.
        return self.select(mask, condition, zero(condition.type)) if mask else condition

    def invert(self, condition: Register) -> Register:
        return self.binary("xor", condition, filled(condition.type, 1))

    def bits(self, mask: Register) -> Register:
        return self.cast("bitcast", mask, f"i{self.lanes}")

    def any(self, mask: Register) -> Register:
        return self.compare("icmp ne", self.bits(mask), int32(0))

    def all(self, mask: Register) -> Register:
        return self.compare("icmp eq", self.bits(mask), int32(-1))

    def first_active(self, mask: Mask) -> Register:
        """The number of the first active lane, or of the last lane if none is."""
        if mask is None:
            return int32(0)
        bits = self.cast("zext", self.bits(mask), "i32")
        last = int32(1 << (self.lanes - 1))
        return self.call("llvm.cttz.i32", "i32", self.binary("or", bits, last), Register("i1", "true"))

    def element(self, pointer: Register, type: str, index: Register) -> Register:
        """The address of an element. It is a vector of addresses if either operand is a vector."""
        lanes = max(split_type(pointer.type)[1], split_type(index.type)[1])
        return self.compute(vector_of("ptr", lanes), f"getelementptr {type}, {pointer}, {index}")

    def load(self, type: str, pointer: Register, alignment: int = 0, invariant: bool = False) -> Register:
        options = (f", align {alignment}" if alignment else "") + (
            ", !invariant.load !{}" if invariant else ""
        )
        return self.compute(type, f"load {type}, {pointer}{options}")

    def store(self, value: Register, pointer: Register, alignment: int = 0) -> None:
        self.do(f"store {value}, {pointer}" + (f", align {alignment}" if alignment else ""))

    def variable(self, initial: Register) -> Register:
        """The address of a scalar that LLVM will keep in a register."""
        address = self.allocate(initial.type, BYTES[initial.type])
        self.store(initial, address)
        return address

    def call_outlined(
        self,
        name: str,
        result: str,
        arguments: Sequence[Register],
        write: Callable[["SimdFunction", Sequence[Register]], Register],
    ) -> Register:
        """Call a function of the module, whose body `write` gives on first use."""
        parameters = [Register(each.type, f"%p{number}") for number, each in enumerate(arguments)]
        header = f"define internal {result} @{name}({', '.join(map(str, parameters))}) noinline {ATTRIBUTES}"
        if all(getattr(each, "header", "") != header for each in self.module.definitions):
            callee = SimdFunction(self.module, header, self.lanes)
            callee.terminate(f"ret {write(callee, parameters)}")
        return self._call(f"call {result} @{name}({', '.join(map(str, arguments))})", result)

    def require(self, condition: Register, otherwise: str) -> None:
        """Carry on if the condition holds, and go to the block `otherwise` if not."""
        onward = self.fresh("onward")
        self.branch(condition, onward, otherwise)
        self.start(onward)

    @contextmanager
    def only_if(self, condition: Register) -> Iterator[None]:
        after = self.fresh("after")
        self.require(condition, after)
        yield
        self.jump(after)
        self.start(after)

    def either(
        self,
        condition: Register,
        taken: Callable[[], Sequence[Register]],
        otherwise: Callable[[], Sequence[Register]],
    ) -> list[Register]:
        """Run the code that one of two functions writes, and give its results."""
        other, end = self.fresh("otherwise"), self.fresh("end")
        self.require(condition, other)
        results = taken()
        phis = [self.new_phi(result.type) for result in results]
        self.jump(end, phis, results)
        self.start(other)
        self.jump(end, phis, otherwise())
        self.start(end, phis)
        return [phi.result for phi in phis]

    @contextmanager
    def while_(self, condition: Callable[[], Register]) -> Iterator[None]:
        """A loop that LLVM neither unrolls nor vectorises."""
        head, end = self.fresh("while"), self.fresh("ended")
        self.jump(head)
        self.start(head)
        self.require(condition(), end)
        yield
        self.terminate(f"br label %{head}, !llvm.loop {_ROLLED}")
        self.start(end)

    @contextmanager
    def counting(self, start: Register, stop: Register) -> Iterator[Register]:
        """A loop of at least one iteration, which LLVM neither unrolls nor vectorises."""
        head, end = self.fresh("count"), self.fresh("counted")
        counter = self.new_phi(start.type)
        self.jump(head, [counter], [start])
        self.start(head, [counter])
        yield counter.result
        following = self.binary("add nuw nsw", counter.result, filled(start.type, 1))
        counter.incoming.append((following, self.block))
        more = self.compare("icmp slt", following, stop)
        self.terminate(f"br {more}, label %{head}, label %{end}, !llvm.loop {_ROLLED}")
        self.start(end)
