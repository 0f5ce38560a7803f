"""The NVIDIA back end. Its product is PTX, which the driver compiles for the chip at hand."""

import re
from typing import ClassVar

from crosswave import ir
from crosswave.codegen import llvm, scalar
from crosswave.codegen.llvm import Register, int32
from crosswave.codegen.machine import Machine
from crosswave.codegen.program import AWAIT_PREVIOUS_KERNEL, Program, Resources, parameter_kinds
from crosswave.codegen.simt import ThreadLowering
from crosswave.codegen.warps import EVERY_LANE, WarpMask
from crosswave.dtypes import FLOAT32
from crosswave.targets import Target

_APPROXIMATIONS = {"exp2": "ex2", "log2": "lg2", "reciprocal": "rcp"}
_CONSTRAINTS = {"i32": "r", "float": "f", "double": "d"}
# A float32 atomic add to global memory flushes subnormals. Beside a term this large they would round away anyhow.
_LEAST_SAFE_TERM = 2.0**-100
_STORE = re.compile(
    rb"^\t(?P<opcode>st[.\w]*)\.b(?P<bits>8|16|32) \t(?P<address>\[.*\]), (?P<register>%r[sd]?\d+);",
    re.MULTILINE,
)
_REGISTER_BITS = {"%rs": 16, "%r": 32, "%rd": 64}


def machine(target: Target) -> Machine:
    # PTX 8.0 is the first with Hopper's instructions, and every CUDA 12 driver takes it.
    return Machine(
        "nvptx64-nvidia-cuda", target.processor, "+ptx80", ("-nvptx-short-ptr",), product="assembly"
    )


def lower(kernel: ir.Kernel, target: Target) -> str:
    return _Lowering(kernel, target).run()


def package(kernel: ir.Kernel, target: Target, product: bytes) -> Program:
    _, shared_bytes = kernel.shared_layout()
    if any(re.match(r"mma\.sync.*\.e\dm\d", name) for name in kernel.matrix_instructions):
        # Only the kernels that need a later PTX ask for it, as older drivers refuse it.
        product = product.replace(b".version 8.0", b".version 8.4", 1)
    return Program(
        kernel.name,
        target.name,
        _STORE.sub(_truncate_first, product),
        parameter_kinds(kernel),
        kernel.group_size,
        dynamic_shared_bytes=shared_bytes,
        resources=Resources(shared_bytes),
        matrix_instructions=tuple(kernel.matrix_instructions),
    )


def _only_reads(atomic: ir.Operation) -> bool:
    pointer, _, value = atomic.operands
    is_zero = isinstance(value, ir.Constant) and value.number == 0
    is_word = atomic.result.dtype.itemsize >= 4
    return atomic.attributes["operation"] == "or" and is_zero and is_word and pointer.type.space == "global"


def _truncate_first(store: re.Match[bytes]) -> bytes:
    """If a float instruction wrote the register of a narrower store, ptxas stores its value and not its low bits."""
    opcode, bits, address, register = (
        part.decode() for part in store.group("opcode", "bits", "address", "register")
    )
    held = _REGISTER_BITS[register.rstrip("0123456789")]
    if held <= int(bits):
        return store[0]
    truncate = f".reg .u{bits} %low; cvt.u{bits}.u{held} %low, {register};"
    return f"\t{{ {truncate} {opcode}.b{bits} {address}, %low; }}".encode()


class _Lowering(ThreadLowering):
    address_spaces: ClassVar[dict[str, int]] = {"global": 1, "shared": 3, "private": 0, "tensor-map": 0}
    device_scope = "device"

    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        self._mask = WarpMask(self.function, kernel, target.wave_size)
        self._starts_early = any(
            each.attributes.get("assembly") == AWAIT_PREVIOUS_KERNEL for each in kernel.body.walk()
        )
        # All shared memory is dynamic, because the static kind stops at 48 KiB.
        self._shared_offsets, _ = kernel.shared_layout()
        alignments = [allocation.attributes["alignment"] for allocation in kernel.allocations("shared")]
        if alignments:
            self.module.definitions.append(
                f"@shared = external addrspace(3) global [0 x i8], align {max(alignments)}"
            )

    def header(self, parameters: str) -> str:
        kernel = self.kernel
        attributes = [f'"nvvm.reqntid"="{kernel.group_size}"']
        if kernel.occupancy:
            attributes.append(f'"nvvm.minctasm"="{kernel.occupancy}"')
        if kernel.cluster_size > 1:
            attributes.append(f'"nvvm.cluster_dim"="{kernel.cluster_size},1,1"')
        return f"define ptx_kernel void @{kernel.name}({parameters}) nounwind {' '.join(attributes)}"

    def parameter_attributes(self, value: ir.Value) -> str:
        if value.type == ir.Pointer("tensor-map"):
            # The copy engine reads the descriptor where it lies among the parameters.
            return 'byval([128 x i8]) align 64 "nvvm.grid_constant"'
        if value in self.kernel.readonly and self._starts_early:
            # The kernel ahead may still be writing it, so no load may be moved above the wait.
            return "noundef"
        return super().parameter_attributes(value)

    def shared_pointer(self, allocation: ir.Operation) -> Register:
        type = "ptr addrspace(3)"
        return self.function.compute(
            type, f"getelementptr i8, {type} @shared, i32 {self._shared_offsets[allocation.result]}"
        )

    def element_pointer(self, pointer: Register, offset: Register, itemsize: int) -> Register:
        # Widening before scaling gives one `mad.wide`. Nothing is `inbounds`: `@shared` has no size.
        flags = "nuw" if offset.type == "i32" else ""
        index = self.function.cast("zext", offset, "i64")
        return self.function.compute(
            pointer.type, f"getelementptr {flags} [{itemsize} x i8], {pointer}, {index}"
        )

    def region(self, region: ir.Region) -> None:
        self._mask.enter(region)
        super().region(region)

    def lower_if(self, operation: ir.Operation, condition: Register) -> None:
        with self._mask.across(operation, condition):
            super().lower_if(operation, condition)

    def lower_block(self, operation: ir.Operation) -> None:
        with self._mask.across(operation):
            super().lower_block(operation)

    def lower_loop(self, operation: ir.Operation, *initial: Register) -> None:
        with self._mask.across(operation):
            super().lower_loop(operation, *initial)

    def lower_exit(self, operation: ir.Operation, *values: Register) -> None:
        self._mask.leave(operation)
        super().lower_exit(operation, *values)

    def _lower_extreme(self, operation: ir.Operation, left: Register, right: Register) -> Register:
        """No instruction passes on a float64 NaN, and LLVM's way round that takes twenty."""
        function = self.function
        if left.type != "double":
            return scalar.RULES[operation.opcode](function, operation, [left, right])
        beyond, merge = ("gt", "and") if operation.opcode == "maximum" else ("lt", "or")
        for operand, bound, other in zip(operation.operands, (left, right), (right, left), strict=True):
            if isinstance(operand, ir.Constant) and abs(operand.number) > 0:
                return function.select(function.compare(f"fcmp u{beyond}", other, bound), other, bound)
        is_beyond = function.compare(f"fcmp o{beyond}", left, right)
        wins = function.binary("or", is_beyond, function.compare("fcmp uno", left, left))
        result = function.select(wins, left, right)
        # Equal numbers differ at most in the sign of a zero, and only the bits can settle that.
        bits = (function.cast("bitcast", each, "i64") for each in (left, right))
        tied = function.cast("bitcast", function.binary(merge, *bits), "double")
        return function.select(function.compare("fcmp oeq", left, right), tied, result)

    lower_maximum = lower_minimum = _lower_extreme

    def lower_approximate(self, operation: ir.Operation, value: Register) -> Register:
        name = operation.attributes["function"]
        # Keeping subnormals would take more instructions, except in `tanh`, which cannot flush them.
        flush = "" if name == "tanh" else ".ftz"
        text = f"{_APPROXIMATIONS.get(name, name)}.approx{flush}.f32 $0, $1;"
        return self.assembly(text, "=f,f", ["float"], [value], volatile=False)[0]

    def lower_atomic(
        self, operation: ir.Operation, pointer: Register, offset: Register, value: Register
    ) -> Register:
        if _only_reads(operation):
            # Unlike atomics, loads of one cache line need not take turns.
            itemsize = operation.result.dtype.itemsize
            element = self.element_pointer(pointer, offset, itemsize)
            ordering = f'syncscope("{self.device_scope}") monotonic, align {itemsize}'
            return self.function.compute(value.type, f"load atomic {value.type}, {element} {ordering}")
        adds_float32 = (operation.attributes["operation"], value.type) == ("add", "float")
        if not adds_float32 or operation.operands[0].type.space != "global":
            return super().lower_atomic(operation, pointer, offset, value)
        function = self.function
        tiny, usual, after = (function.fresh(stem) for stem in ("tiny", "usual", "after"))
        old = function.new_phi("float")
        size = function.call("llvm.fabs.f32", "float", value)
        function.branch(
            function.compare("fcmp olt", size, llvm.literal(FLOAT32, _LEAST_SAFE_TERM)), tiny, usual
        )
        function.start(usual)
        function.jump(after, [old], [super().lower_atomic(operation, pointer, offset, value)])
        function.start(tiny)
        function.jump(after, [old], [self._add_by_swapping(operation, pointer, offset, value)])
        function.start(after, [old])
        return old.result

    def _add_by_swapping(
        self, operation: ir.Operation, pointer: Register, offset: Register, value: Register
    ) -> Register:
        """The first guess is -0, the only number that adding a zero can change, so a zero needs no second."""
        function = self.function
        attempt, done = function.fresh("attempt"), function.fresh("done")
        guess = function.new_phi("i32")
        function.jump(attempt, [guess], [int32(-(2**31))])
        function.start(attempt, [guess])
        total = function.binary("fadd", function.cast("bitcast", guess.result, "float"), value)
        bits = function.cast("bitcast", total, "i32")
        seen = self.lower_compare_and_swap(operation, pointer, offset, guess.result, bits)
        guess.incoming.append((seen, attempt))
        is_zero = function.compare("fcmp oeq", value, llvm.literal(FLOAT32, 0))
        function.branch(
            function.binary("or", is_zero, function.compare("icmp eq", seen, guess.result)), done, attempt
        )
        function.start(done)
        return function.cast("bitcast", seen, "float")

    def lower_thread_index(self, operation: ir.Operation) -> Register:
        return self.read_index(operation, "llvm.nvvm.read.ptx.sreg.tid.x")

    def lower_group_index(self, operation: ir.Operation) -> Register:
        return self.read_index(operation, "llvm.nvvm.read.ptx.sreg.ctaid.x")

    def lower_barrier(self, operation: ir.Operation) -> None:
        self.function.call("llvm.nvvm.barrier.cta.sync.aligned.all", "void", int32(0))

    def lower_wave_barrier(self, operation: ir.Operation) -> None:
        self.function.call("llvm.nvvm.bar.warp.sync", "void", EVERY_LANE)

    def lower_uniform(self, operation: ir.Operation, value: Register) -> Register:
        # ptxas keeps the result of a whole-warp broadcast in a uniform register.
        return self.read_index(
            operation, "llvm.nvvm.shfl.sync.idx.i32", EVERY_LANE, value, int32(0), int32(31)
        )

    def lower_shuffle(self, operation: ir.Operation, value: Register, lane: Register) -> Register:
        return self.function.call(
            "llvm.nvvm.shfl.sync.idx.i32", "i32", self._mask.read(), value, lane, int32(31)
        )

    def lower_ballot(self, operation: ir.Operation, condition: Register) -> Register:
        return self.function.cast("zext", self._mask.ballot(condition), "i64")

    def _elements(self, vector: Register) -> list[Register]:
        return [self.function.extract(vector, index) for index in range(llvm.split_type(vector.type)[1])]

    def lower_matrix_multiply(
        self, operation: ir.Operation, a: Register, b: Register, c: Register
    ) -> Register:
        totals = self._elements(c)
        groups = [totals]
        for operand in (a, b):
            element, count = llvm.split_type(operand.type)
            if element not in _CONSTRAINTS:
                words = count * operation.operands[0].dtype.itemsize // 4
                operand = self.function.cast("bitcast", operand, llvm.vector_of("i32", words))
            groups.append(self._elements(operand))
        groups.append(totals)

        numbers = iter(range(sum(map(len, groups))))
        lists = ("{" + ", ".join(f"${next(numbers)}" for _ in group) + "}" for group in groups)
        text = f"{operation.attributes['instruction'].name} {', '.join(lists)};"
        operands = [register for group in groups[1:] for register in group]
        types = [each.type for each in totals]
        constraints = [f"={_CONSTRAINTS[each]}" for each in types] + [
            _CONSTRAINTS[each.type] for each in operands
        ]
        results = self.assembly(text, ",".join(constraints), types, operands, volatile=False)
        return self.function.pack(results)
