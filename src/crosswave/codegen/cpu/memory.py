"""Lowers loads, stores and atomics, each by the cheapest access that the shape of its offset allows.

Private memory interleaves the lanes, so that one offset in all of them is one vector in memory.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from crosswave import ir
from crosswave.codegen.cpu.lanes import BYTES, LINE_BYTES, Mask, SimdFunction, filled, int64
from crosswave.codegen.cpu.terms import Terms
from crosswave.codegen.cpu.values import Values, held_type
from crosswave.codegen.llvm import Register, int32, split_type, suffix, type_of, vector_of, zero
from crosswave.dtypes import DType, is_float, is_signed
from crosswave.ir import opcodes
from crosswave.ir.uniformity import IRREGULAR

IS_LARGE = Register("i1", "%is_large")
"""Whether the launch's arrays are too large for the cache. Streamed loads then prefetch, and stores bypass it."""

# A core's own prefetcher falls behind where rows are short, or many are read side by side.
_PREFETCH_BYTES = 2048
# Up to this stride, reading across the gaps and permuting beats a gather.
_WIDEST_GAP = 4
LANES_WITH_MASK_REGISTERS = 16
# For the lanes of AVX-512 and of AVX2: the narrowest element for which each masked access is one instruction.
_NATIVE_MASKED_BYTES = {
    16: {"load": 1, "store": 1, "gather": 4, "scatter": 4},
    8: {"load": 4, "store": 4, "gather": 4},
}

# For signed and for unsigned integers.
_ATOMICS = {
    **{name: (name, name) for name in ("add", "and", "or", "xor")},
    "minimum": ("min", "umin"),
    "maximum": ("max", "umax"),
    "exchange": ("xchg", "xchg"),
}


class _Access(NamedTuple):
    """A load of `width` elements in each active lane or, with `stored`, a store."""

    dtype: DType
    width: int
    mask: Mask
    stored: Sequence[Register] | None
    may_stream: bool

    @property
    def type(self) -> str:
        return held_type(self.dtype)

    def part(self, index: int) -> "_Access":
        return self._replace(width=1, stored=self.stored and [self.stored[index]])


def moves_pointers(kernel: ir.Kernel) -> bool:
    """Whether a pointer is ever chosen at run time, so that an access does not show which memory it is to."""
    for operation in kernel.body.walk():
        defined = [*operation.results, *(each for region in operation.regions for each in region.parameters)]
        if operation.opcode != "allocate" and any(isinstance(value.type, ir.Pointer) for value in defined):
            return True
    return False


def accessed(operation: ir.Operation) -> ir.Value:
    return operation.result if operation.results else operation.operands[2]


def _private_granules(kernel: ir.Kernel) -> dict[ir.Value, int]:
    """For each private pointer, how many bytes of one lane lie together: as many as its largest element."""
    granules: dict[ir.Value, int] = {}
    for operation in kernel.body.walk():
        if operation.opcode in opcodes.MEMORY and operation.operands[0].type.space == "private":
            pointer = operation.operands[0]
            granules[pointer] = max(granules.get(pointer, 1), accessed(operation).dtype.itemsize)
    if granules and moves_pointers(kernel):
        return dict.fromkeys(granules, max(granules.values()))
    return granules


class Memory:
    def __init__(self, kernel: ir.Kernel, values: Values, streamed: Collection[ir.Operation]) -> None:
        self.streamed = streamed
        self.values = values
        self.function = values.function
        self.uniformity = values.uniformity
        self.lanes = values.function.lanes
        self.granules = _private_granules(kernel)
        self.readonly = kernel.readonly
        self.terms = Terms(kernel, values)

    def transfer(self, operation: ir.Operation, mask: Mask) -> Sequence[Register]:
        """A load, which gives its result, or a store."""
        function, values = self.function, self.values
        conditions = operation.operands[2 if operation.results else 3 :]
        if not conditions:
            return self._transfer(operation, mask)
        (condition,) = conditions
        nothing = [zero(type) for result in operation.results for type in values.types(result)]
        if self.uniformity.is_uniform(condition):
            wanted = values.held(condition)[0]
            return function.either(wanted, lambda: self._transfer(operation, mask), lambda: nothing)
        if self.uniformity.shape(operation.operands[1]) == IRREGULAR:
            agreed, lanes = self.terms.of_conjunction(condition)
            if agreed:
                mask = function.restrict(mask, lanes)
                return function.either(
                    function.freeze(agreed), lambda: self._transfer(operation, mask), lambda: nothing
                )
        mask = function.restrict(mask, values.spread(condition)[0])
        if self.uniformity.is_uniform(operation.operands[1]):
            # Such an access may ignore the mask, on the grounds that some lane wants it.
            loaded = function.either(
                function.any(mask), lambda: self._transfer(operation, mask), lambda: nothing
            )
            return [function.select(mask, *pair) for pair in zip(loaded, nothing, strict=True)]
        return self._transfer(operation, mask)

    def _transfer(self, operation: ir.Operation, mask: Mask) -> Sequence[Register]:
        function, values = self.function, self.values
        pointer, offset = operation.operands[:2]
        value = accessed(operation)
        shape = self.uniformity.shape(offset)
        one_array = self.uniformity.is_uniform(pointer)
        private = pointer in self.granules
        if one_array and shape.stride == 0 and not private:
            return self._uniform(operation, mask)
        stored = None if operation.results else values.spread(value)
        access = _Access(value.dtype, value.type.width, mask, stored, operation in self.streamed)
        if private:
            return self._each_element(access, lambda part, index: self._private(operation, part, index))
        (base,) = values.held(pointer)
        if one_array and shape.stride and not shape.wraps:
            start = function.element(base, access.type, values.first(offset))
            if access.may_stream and not access.stored:
                self._fetch_ahead(access, start)
            return self._strided(access, start, shape.stride)
        if not one_array or shape.loaded:
            return self._scattered(access, function.element(base, access.type, values.spread(offset)[0]))
        return self._perhaps_consecutive(access, base, offset)

    def _fetch_ahead(self, access: _Access, start: Register) -> None:
        function = self.function
        with function.only_if(IS_LARGE):
            for line in range(0, self.lanes * access.width * access.dtype.itemsize, LINE_BYTES):
                self._prefetch(function.element(start, "i8", int64(_PREFETCH_BYTES + line)), level=1)

    def _prefetch(self, address: Register, level: int) -> None:
        """For reading, as data, into that level of the cache."""
        self.function.call("llvm.prefetch.p0", "void", address, int32(0), int32(4 - level), int32(1))

    def _perhaps_consecutive(self, access: _Access, base: Register, offset: ir.Value) -> list[Register]:
        """Wrapped, clamped and divided indices mostly are, and finding out costs far less than a gather."""
        function = self.function
        common, own = self.terms.of_sum(offset)
        implied = function.binary("sub", function.freeze(own), function.steps(own.type, access.width))

        def split(mask: Mask) -> tuple[Register, Register]:
            """Where the run of the first active lane would start, and the lanes that are not in it."""
            first = function.lane_of(implied, function.first_active(mask))
            strays = function.restrict(mask, function.compare("icmp ne", implied, function.splat(first)))
            if common:
                first = function.binary("add", first, function.freeze(common))
            return function.element(base, access.type, first), strays

        def scattered() -> list[Register]:
            offsets = function.freeze(self.values.spread(offset)[0])
            return self._scattered(access, function.element(base, access.type, offsets))

        def in_two_runs(second: Register) -> list[Register]:
            leading = function.restrict(access.mask, function.invert(strays))
            early = self._window(access._replace(mask=leading), start, 1)
            late = self._window(access._replace(mask=strays), second, 1)
            return [function.select(strays, *pair) for pair in zip(late, early, strict=True)]

        def broken() -> list[Register]:
            if access.width > 1 or self.lanes < LANES_WITH_MASK_REGISTERS:
                return scattered()
            # A wave often straddles the end of a row.
            second, others = split(strays)
            return function.either(function.any(others), scattered, lambda: in_two_runs(second))

        start, strays = split(access.mask)
        return function.either(
            function.any(strays), broken, lambda: self._strided(access, start, access.width)
        )

    def _uniform(self, operation: ir.Operation, mask: Mask) -> list[Register]:
        function, values = self.function, self.values
        pointer, offset = operation.operands[:2]
        value = accessed(operation)
        type, size = held_type(value.dtype), value.dtype.itemsize
        start = function.element(values.held(pointer)[0], type, values.first(offset))
        addresses = [function.element(start, type, int64(index)) for index in range(value.type.width)]
        if not operation.results:
            for element, address in zip(values.in_active_lane(value, mask), addresses, strict=True):
                function.store(element, address, size)
            return []
        # The pointers arrive in memory, where they cannot be marked `noalias`.
        loaded = [
            function.load(type, address, size, invariant=pointer in self.readonly) for address in addresses
        ]
        return loaded if self.uniformity.is_uniform(value) else [function.splat(each) for each in loaded]

    def _each_element(
        self, access: _Access, transfer: Callable[[_Access, int], Sequence[Register]]
    ) -> list[Register]:
        return [loaded for index in range(access.width) for loaded in transfer(access.part(index), index)]

    def _strided(self, access: _Access, start: Register, stride: int) -> list[Register]:
        """Lane k's elements begin `k * stride` after `start`."""
        function = self.function
        if abs(stride) < access.width:

            def overlapping(part: _Access, index: int) -> list[Register]:
                return self._strided(part, function.element(start, part.type, int64(index)), stride)

            return self._each_element(access, overlapping)
        if abs(stride) > max(access.width, _WIDEST_GAP):
            index_type = "i32" if abs(stride) * self.lanes < 2**31 else "i64"
            offsets = function.steps(vector_of(index_type, self.lanes), stride)
            return self._scattered(access, function.element(start, access.type, offsets))
        if access.mask and abs(stride) == access.width:
            # Masked accesses are slow without AVX-512, and even with it they stream at a third of the rate on Zen.
            return function.either(
                function.all(access.mask),
                lambda: self._window(access._replace(mask=None), start, stride),
                lambda: self._window(access, start, stride),
            )
        return self._window(access, start, stride)

    def _window(self, access: _Access, start: Register, stride: int) -> list[Register]:
        """One wide vector covers all the lanes' elements, in the order of their addresses."""
        function = self.function
        gap, width = abs(stride), access.width
        order = range(self.lanes) if stride > 0 else range(self.lanes)[::-1]
        window = function.element(start, access.type, int64(stride * order[0]))
        slots = [(lane, index) for lane in order for index in range(gap)]
        mask = access.mask
        if mask or gap > width:
            owners = [lane if index < width else self.lanes for lane, index in slots]
            mask = function.permute(function.explicit(mask), owners)
        if access.stored:
            sources = [min(index, width - 1) * self.lanes + lane for lane, index in slots]
            wide = function.permute(function.concatenate(access.stored), sources)
            if access.may_stream and mask is None:
                self._stream(wide, window, access.dtype)
            else:
                self._store(wide, window, mask, access.dtype)
            return []
        wide = self._load(vector_of(access.type, len(slots)), window, mask, access.dtype)
        return [function.permute(wide, [gap * place + index for place in order]) for index in range(width)]

    def _scattered(self, access: _Access, addresses: Register) -> list[Register]:
        """A gather costs the same for any size of element, so short vectors go in the largest words that fit."""
        function = self.function
        size = access.dtype.itemsize * access.width
        word_bytes = min(size & -size, 8)
        word = access.type if word_bytes == access.dtype.itemsize else f"i{8 * word_bytes}"
        places = [function.element(addresses, word, int64(index)) for index in range(size // word_bytes)]
        mask = function.explicit(access.mask)
        if access.stored:
            for value, place in zip(function.reinterpret(access.stored, word), places, strict=True):
                self._store(value, place, mask, access.dtype)
            return []
        words = [self._load(vector_of(word, self.lanes), place, mask, access.dtype) for place in places]
        return function.reinterpret(words, access.type)

    def _load(self, type: str, address: Register, mask: Mask, dtype: DType) -> Register:
        if mask is None:
            return self.function.load(type, address, dtype.itemsize)
        return self._masked("load" if address.type == "ptr" else "gather", type, dtype, address, mask)

    def _store(self, value: Register, address: Register, mask: Mask, dtype: DType) -> None:
        if mask is None:
            self.function.store(value, address, dtype.itemsize)
        else:
            self._masked(
                "store" if address.type == "ptr" else "scatter", value.type, dtype, value, address, mask
            )

    def _stream(self, value: Register, address: Register, dtype: DType) -> None:
        """The instruction that bypasses the cache needs an aligned address."""
        function = self.function
        alignment = min(split_type(value.type)[1] * dtype.itemsize, LINE_BYTES)
        excess = function.binary("and", function.cast("ptrtoint", address, "i32"), int32(alignment - 1))
        aligned = function.compare("icmp eq", excess, int32(0))

        def store(options: str) -> list[Register]:
            function.do(f"store {value}, {address}, {options}")
            return []

        function.either(
            function.binary("and", IS_LARGE, aligned),
            lambda: store(f"align {alignment}, !nontemporal !{{i32 1}}"),
            lambda: store(f"align {dtype.itemsize}"),
        )

    def _masked(self, kind: str, type: str, dtype: DType, *operands: Register) -> Register:
        """Where the processor lacks the instruction, LLVM writes a branch for each lane: once, in a function."""
        function = self.function
        *_, address, mask = operands
        name = f"masked.{kind}.{suffix(type)}.{suffix(address.type)}"
        result = type if kind in ("load", "gather") else "void"

        def call(caller: SimdFunction, operands: Sequence[Register]) -> Register:
            *stored, address, mask = operands
            aligned = Register(address.type, f"align {dtype.itemsize} {address.name}")
            return caller.call(
                f"llvm.{name}", result, *stored, aligned, mask, *([] if stored else [zero(type)])
            )

        narrowest = _NATIVE_MASKED_BYTES.get(self.lanes, {}).get(kind)
        if not mask.name.startswith("%") or (narrowest and BYTES[split_type(type)[0]] >= narrowest):
            return call(function, operands)
        return function.call_outlined(f"{name}.{dtype.itemsize}", result, operands, call)

    def _private(self, operation: ir.Operation, access: _Access, index: int) -> list[Register]:
        function, values = self.function, self.values
        pointer, offset = operation.operands[:2]
        uniform = self.uniformity.is_uniform(pointer) and self.uniformity.is_uniform(offset)
        if not uniform or self.granules[pointer] != access.dtype.itemsize:
            return self._scattered(access, self._private_addresses(operation, index))
        type = vector_of(access.type, self.lanes)
        row = function.binary("add", values.first(offset), int64(index))
        address = function.element(values.held(pointer)[0], type, row)
        if not access.stored:
            return [self._load(type, address, None, access.dtype)]
        # LLVM can keep memory in registers only if every access to it is a plain one.
        (value,) = access.stored
        if access.mask:
            value = function.select(access.mask, value, self._load(type, address, None, access.dtype))
        self._store(value, address, None, access.dtype)
        return []

    def _private_addresses(self, operation: ir.Operation, index: int) -> Register:
        function = self.function
        pointer, offset = operation.operands[:2]
        dtype = accessed(operation).dtype
        together = self.granules[pointer] // dtype.itemsize
        (offsets,) = self.values.spread(offset)
        offsets = function.binary("add", offsets, filled(offsets.type, index))
        within = function.binary("and", offsets, filled(offsets.type, together - 1))
        rows = function.binary(
            "mul", function.binary("sub", offsets, within), filled(offsets.type, self.lanes)
        )
        columns = function.steps(offsets.type, together)
        places = function.binary("add", rows, function.binary("add", columns, within))
        return function.element(self.values.held(pointer)[0], held_type(dtype), places)

    def prefetch(self, operation: ir.Operation, mask: Mask) -> None:
        function, values = self.function, self.values
        (pointer,), (offset,) = (values.in_active_lane(each, mask) for each in operation.operands)
        address = function.element(pointer, f"[{operation.attributes['itemsize']} x i8]", offset)
        self._prefetch(address, level=2)

    def atomic(self, operation: ir.Operation, mask: Mask) -> Register:
        """The active lanes take turns."""
        function, values = self.function, self.values
        pointer, offset, *rest = operation.operands
        type = held_type(operation.result.dtype)
        if pointer in self.granules:
            addresses = self._private_addresses(operation, 0)
        else:
            addresses = function.element(values.held(pointer)[0], type, values.spread(offset)[0])
        # A lane that is chosen at run time is cheap to reach in memory alone.
        columns = []
        for vector in (addresses, *(values.spread(operand)[0] for operand in rest)):
            columns.append((split_type(vector.type)[0], function.allocate(vector.type, 64)))
            function.store(vector, columns[-1][1], 64)
        results = function.allocate(vector_of(type, self.lanes), 64)

        def update(lane: Register) -> None:
            operands = [function.load(kind, function.element(column, kind, lane)) for kind, column in columns]
            function.store(self._update(operation, *operands), function.element(results, type, lane))

        if mask is None:
            with function.counting(int32(0), int32(self.lanes)) as lane:
                update(lane)
        else:
            waiting = function.variable(function.cast("zext", function.bits(mask), "i32"))
            with function.while_(
                lambda: function.compare("icmp ne", function.load("i32", waiting), int32(0))
            ):
                bits = function.load("i32", waiting)
                update(function.call("llvm.cttz.i32", "i32", bits, Register("i1", "true")))
                function.store(function.binary("and", bits, function.binary("sub", bits, int32(1))), waiting)
        return function.load(vector_of(type, self.lanes), results, 64)

    def _update(self, operation: ir.Operation, address: Register, *operands: Register) -> Register:
        function, dtype = self.function, operation.result.dtype
        held = operands[0].type
        if operation.opcode == "compare_and_swap":
            pair = function.compute(
                f"{{{held}, i1}}", f"cmpxchg {address}, {operands[0]}, {operands[1]} monotonic monotonic"
            )
            return function.compute(held, f"extractvalue {pair}, 0")
        how = _ATOMICS[operation.attributes["operation"]][not is_signed(dtype)]
        if how == "add" and is_float(dtype):
            how = "fadd"
        value = function.cast("bitcast", operands[0], type_of(dtype))
        if operation.operands[0].type.space != "global":
            # One thread runs the whole group, so a histogram in shared memory needs no locked instruction.
            old = function.load(value.type, address)
            function.store(self._combine(how, old, value), address)
        else:
            old = function.compute(value.type, f"atomicrmw {how} {address}, {value} monotonic")
        return function.cast("bitcast", old, held)

    def _combine(self, how: str, old: Register, value: Register) -> Register:
        if how == "xchg":
            return value
        if how.endswith(("min", "max")):
            name = how if how.startswith("u") else f"s{how}"
            return self.function.call(f"llvm.{name}.{old.type}", old.type, old, value)
        return self.function.binary(how, old, value)
