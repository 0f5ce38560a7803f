"""The AMD back end. Its product is a linked code object with line tables."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from crosswave import ir, objects
from crosswave.codegen import llvm, scalar
from crosswave.codegen.barriers import Barriers
from crosswave.codegen.displacements import Displacements
from crosswave.codegen.llvm import Register, int32
from crosswave.codegen.machine import Machine
from crosswave.codegen.non_products import find_non_products
from crosswave.codegen.program import Program, Resources, parameter_kinds
from crosswave.codegen.simt import ThreadLowering
from crosswave.errors import Location
from crosswave.targets import Target

# Without these a kernel gets hidden arguments, and HIP runs a heap-setup kernel before it.
_UNUSED_INPUTS = (
    "completion-action",
    "default-queue",
    "dispatch-id",
    "dispatch-ptr",
    "heap-ptr",
    "hostcall-ptr",
    "implicitarg-ptr",
    "multigrid-sync-arg",
    "queue-ptr",
)
# Cut into scalars, a loop's fragments would be copied between registers at every step.
_OPTIONS = ("-amdgpu-codegenprepare-break-large-phis=0",)
_SIMDS_PER_UNIT = 4
_APPROXIMATIONS = {"log2": "log", "reciprocal": "rcp", "rsqrt": "rsq"}

# Where items might skip a barrier, the simulator is shown each barrier and each join by an instruction with
# this operand. It only moves a level that profilers may read.
_BARRIER_MARK = 13
# With this operand, it is reached only by an index outside an array whose ends the machine code does not show.
_OVERRUN_MARK = 14
# The operations that access memory, and where each one's mask would be among its operands.
_MASK_POSITIONS = {"load": 2, "store": 3, "atomic": 3, "compare_and_swap": 4}

# A buffer spans the 2 GiB that a 32-bit offset can reach. Past that the hardware drops stores and loads zeros.
_BUFFER_BYTES = 1 << 31
_BUFFER_TYPES = {1: "i8", 2: "i16", 4: "i32", 8: "<2 x i32>", 16: "<4 x i32>"}
_NO_SHIFT, _ENABLED = int32(0), Register("i1", "true")

# LLVM folds `0 - x` into its user as a negated operand, which gives -0 for +0, so a fence hides the zero. That
# must follow the optimiser, which makes such subtractions out of `-x + 0` and out of sums that start at zero.
_ZERO = r"(?:0\.0+e\+00|0x[HR]0000)"
_FENCE_SUBTRACTION_FROM_ZERO = (
    r"%(?P<name>[\w.]+) = (?P<subtract>fsub (?:contract )?)(?P<type>(?:<\d+ x )?(?:half|bfloat|float)>?) "
    rf"(?P<zero>zeroinitializer|{_ZERO}|<[^>]* {_ZERO}[^>]*>)",
    r"%zero.\g<name> = call \g<type> @llvm.arithmetic.fence(\g<type> \g<zero>)\n"
    r"%\g<name> = \g<subtract>\g<type> %zero.\g<name>",
)


def machine(target: Target) -> Machine:
    features = ",".join(mode[-1] + mode[:-1] for mode in target.modes)
    return Machine(
        "amdgcn-amd-amdhsa", target.processor, features, _OPTIONS, repair=_FENCE_SUBTRACTION_FROM_ZERO
    )


def lower(kernel: ir.Kernel, target: Target) -> str:
    return _Lowering(kernel, target).run()


def package(kernel: ir.Kernel, target: Target, product: bytes) -> Program:
    binary = objects.link(product)
    built = objects.verify(binary, target).kernels[kernel.name]
    resources = Resources(
        shared_bytes=built.shared_bytes,
        registers=built.vector_registers,
        scalar_registers=built.scalar_registers,
        private_bytes=built.private_bytes,
        spills=built.vector_spills + built.scalar_spills,
    )
    return Program(
        kernel.name,
        target.name,
        binary,
        parameter_kinds(kernel),
        kernel.group_size,
        resources=resources,
        matrix_instructions=tuple(kernel.matrix_instructions),
    )


def _buffer_type(moved: ir.Value) -> str:
    return _BUFFER_TYPES[moved.dtype.itemsize * moved.type.width]


def _hidden_extents(kernel: ir.Kernel) -> dict[ir.Value, int]:
    """The bytes in each private array, which LLVM pads or keeps in registers, and in each padded shared one."""
    padded = [each for each in kernel.allocations("shared") if each.attributes["extent"] % 4]
    return {each.result: each.attributes["extent"] for each in (*kernel.allocations("private"), *padded)}


class _LineTable:
    """Debug information that ties each instruction to its Python line, for the simulator's fault reports."""

    def __init__(self, module: llvm.Module, kernel: ir.Kernel, target: Target) -> None:
        self._node = module.metadata
        self._shipped = target.shipped
        self._start = kernel.location or Location("<unknown>", 0)
        file = self._file(self._start)
        unit = self._node(
            f"distinct !DICompileUnit(language: DW_LANG_Python, file: {file}, emissionKind: LineTablesOnly)"
        )
        signature = self._node("!DISubroutineType(types: !{})")
        place = f"file: {file}, line: {self._start.line}, scopeLine: {self._start.line}"
        self.subprogram = self._node(
            f'distinct !DISubprogram(name: "{kernel.name}", {place}, type: {signature}, '
            f"spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {unit})"
        )
        module.definitions.append(f"!llvm.dbg.cu = !{{{unit}}}")

    def _file(self, location: Location) -> str:
        name = os.path.basename(location.file) if self._shipped else location.file
        return self._node(f'!DIFile(filename: {llvm.quote(name)}, directory: "")')

    def locate(self, location: Location | None) -> str:
        location = location or self._start
        file = self._file(location)
        scope = self._node(f"!DILexicalBlockFile(scope: {self.subprogram}, file: {file}, discriminator: 0)")
        return self._node(f"!DILocation(line: {location.line}, scope: {scope})")


class _Lowering(ThreadLowering):
    address_spaces: ClassVar[dict[str, int]] = {"global": 1, "shared": 3, "private": 5}
    device_scope = "agent"
    # Device memory is coarse-grained, so the hardware's own float atomics are safe in it.
    atomic_metadata = ", !amdgpu.no.fine.grained.memory !{}"

    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        self._lines = _LineTable(self.module, kernel, target)
        self._location: Location | None = None
        self._non_products = find_non_products(kernel)
        self._barriers = Barriers(kernel)
        self._has_copies = any(each.attributes.get("amd") == "copy_to_shared" for each in kernel.body.walk())
        self._displacements = Displacements(kernel)
        self._extents = _hidden_extents(kernel)
        version = f'!{{i32 1, !"amdhsa_code_object_version", i32 {100 * target.code_object_version}}}'
        flags = (version, '!{i32 2, !"Debug Info Version", i32 3}')
        self.module.definitions.append(
            f"!llvm.module.flags = !{{{', '.join(map(self.module.metadata, flags))}}}"
        )

    def header(self, parameters: str) -> str:
        kernel = self.kernel
        attributes = [f'"amdgpu-no-{name}"' for name in _UNUSED_INPUTS]
        attributes.append(f'"amdgpu-flat-work-group-size"="{kernel.group_size},{kernel.group_size}"')
        attributes.append('"uniform-work-group-size"="true"')
        if kernel.occupancy:
            waves = kernel.occupancy * -(-kernel.group_size // self.target.wave_size)
            attributes.append(f'"amdgpu-waves-per-eu"="{-(-waves // _SIMDS_PER_UNIT)}"')
        definition = f"define protected amdgpu_kernel void @{kernel.name}({parameters})"
        return f"{definition} nounwind {' '.join(attributes)} !dbg {self._lines.subprogram}"

    def begin(self, operation: ir.Operation) -> None:
        if operation.location is not self._location:
            self._location = operation.location
            self.function.trailer = f", !dbg {self._lines.locate(operation.location)}"
        if operation.opcode in _MASK_POSITIONS and operation.operands[0] in self._extents:
            self._mark_overrun(operation)

    def _mark_overrun(self, access: ir.Operation) -> None:
        """This costs a comparison and a branch, unless we or LLVM can prove that the index is in range."""
        pointer, offset = access.operands[:2]
        moved = access.operands[2] if access.opcode == "store" else access.result
        starts = max(self._extents[pointer] // moved.dtype.itemsize - moved.type.width + 1, 0)
        if offset.facts.low >= 0 and offset.facts.high < starts:
            return
        function, index = self.function, self._register(offset)
        is_outside = function.compare("icmp uge", index, Register(index.type, str(starts)))
        for mask in access.operands[_MASK_POSITIONS[access.opcode] :]:
            is_outside = function.binary("and", is_outside, self._register(mask))
        self._only_if(is_outside, lambda: self._mark("incperflevel", _OVERRUN_MARK))

    def _mark(self, instruction: str, operand: int) -> None:
        self.function.call(f"llvm.amdgcn.s.{instruction}", "void", int32(operand))

    def shared_pointer(self, allocation: ir.Operation) -> Register:
        name = self.function.fresh("@shared")
        size, alignment = allocation.attributes["size"], allocation.attributes["alignment"]
        # Were it internal, LLVM would delete an array that is never written or never read, and its faults too.
        self.module.definitions.append(
            f"{name} = hidden addrspace(3) global [{size} x i8] undef, align {alignment}"
        )
        return Register("ptr addrspace(3)", name)

    def element_pointer(self, pointer: Register, offset: Register, itemsize: int) -> Register:
        if not offset.name.isdigit():
            return super().element_pointer(pointer, offset, itemsize)
        # Unless its offsets are constants from the start, LLVM makes a small private array one vector of bytes.
        distance = int(offset.name) * itemsize
        return self.function.compute(
            pointer.type, f"getelementptr inbounds nuw i8, {pointer}, i64 {distance}"
        )

    def lower_convert(self, operation: ir.Operation, value: Register) -> Register:
        function = self.function
        converted = scalar.RULES["convert"](function, operation, [value])
        if (value.type, converted.type) != ("float", "half") or operation.operands[0] in self._non_products:
            return converted
        # LLVM rounds a product with a mixed-precision `a * b + 0`, which turns -0 into +0, so restore the sign.
        upper_half = function.binary("lshr", function.cast("bitcast", value, "i32"), int32(16))
        sign = function.cast("bitcast", function.cast("trunc", upper_half, "i16"), "half")
        return function.call("llvm.copysign.f16", "half", converted, sign)

    def lower_approximate(self, operation: ir.Operation, value: Register) -> Register:
        name = operation.attributes["function"]
        if name in ("sin", "cos"):
            # These instructions measure angles in turns.
            turns_per_radian = self._register(ir.constant(operation.result.dtype, 1 / math.tau))
            value = self.function.binary("fmul", value, turns_per_radian)
        return self.function.call(f"llvm.amdgcn.{_APPROXIMATIONS.get(name, name)}.f32", "float", value)

    def lower_thread_index(self, operation: ir.Operation) -> Register:
        return self.read_index(operation, "llvm.amdgcn.workitem.id.x")

    def lower_group_index(self, operation: ir.Operation) -> Register:
        return self.read_index(operation, "llvm.amdgcn.workgroup.id.x")

    def _synchronise(self, scope: str, intrinsic: str, shared_only: bool = False) -> None:
        # On RDNA a full fence waits for every global access and empties the L0 cache.
        local = self.module.metadata('!{!"amdgpu-synchronize-as", !"local"}')
        only = f", !mmra {local}" if shared_only else ""
        self.function.do(f'fence syncscope("{scope}") release{only}')
        self.function.call(intrinsic, "void")
        self.function.do(f'fence syncscope("{scope}") acquire{only}')

    def end(self, operation: ir.Operation) -> None:
        if operation in self._barriers.joins and not self.function.terminated:
            self._mark("decperflevel", _BARRIER_MARK)

    def lower_barrier(self, operation: ir.Operation) -> None:
        if self._barriers.are_doubtful:
            self._mark("incperflevel", _BARRIER_MARK)
        shared_only = operation.attributes.get("shared_only", False)
        if shared_only and self._has_copies:
            # A fence for the group would wait for every copy, so this waits for the other accesses by itself.
            self.function.do('fence syncscope("wavefront") release')
            self.function.call(
                "llvm.amdgcn.s.waitcnt", "void", int32(self.target.waits["shared_load"].operand(0))
            )
            self._synchronise("wavefront", "llvm.amdgcn.s.barrier")
        else:
            self._synchronise("workgroup", "llvm.amdgcn.s.barrier", shared_only)

    def lower_wave_barrier(self, operation: ir.Operation) -> None:
        self._synchronise("wavefront", "llvm.amdgcn.wave.barrier")

    def lower_uniform(self, operation: ir.Operation, value: Register) -> Register:
        return self.read_index(operation, "llvm.amdgcn.readfirstlane.i32", value)

    def lower_shuffle(self, operation: ir.Operation, value: Register, lane: Register) -> Register:
        return self.function.call("llvm.amdgcn.ds.bpermute", "i32", self.byte_offset(lane, 4), value)

    def lower_ballot(self, operation: ir.Operation, condition: Register) -> Register:
        mask = f"i{self.target.wave_size}"
        return self.function.cast(
            "zext", self.function.call(f"llvm.amdgcn.ballot.{mask}", mask, condition), "i64"
        )

    def lower_matrix_multiply(
        self, operation: ir.Operation, a: Register, b: Register, c: Register
    ) -> Register:
        instruction = operation.attributes["instruction"]
        name, packed_as, arguments = instruction.intrinsic
        size = instruction.a.slot_count * instruction.operand.itemsize
        packed = llvm.type_of(packed_as, size // packed_as.itemsize)
        matrices = {
            "a": self.function.cast("bitcast", a, packed),
            "b": self.function.cast("bitcast", b, packed),
            "c": c,
        }
        if instruction.family == "wmma":
            name += f".{llvm.suffix(c.type)}.{llvm.suffix(packed)}"
        return self.function.call(
            name, c.type, *(matrices.get(each) or Register(*each.split()) for each in arguments)
        )

    def _buffer_access(
        self,
        operation: ir.Operation,
        pointer: Register,
        offset: Register,
        mask: Register | None,
        moved: ir.Value,
    ) -> tuple[str, list[Register]] | None:
        """The data type and addressing operands with which a buffer instruction masks an access with no branch."""
        if mask is None or operation.operands[0].type.space != "global" or offset.type != "i32":
            return None
        distance = self.byte_offset(offset, moved.dtype.itemsize)
        return _buffer_type(moved), [*self._addressing(pointer, distance, mask), int32(0)]

    def _addressing(
        self,
        pointer: Register,
        distance: Register,
        mask: Register,
        shift: Register = _NO_SHIFT,
        is_enabled: Register = _ENABLED,
    ) -> list[Register]:
        """A buffer, the lane's offset in it, and the wave's."""
        function = self.function
        size = function.select(is_enabled, Register("i64", str(_BUFFER_BYTES)), llvm.zero("i64"))
        limits = Register("i16", "0"), size, int32(self.target.buffer_format)
        buffer = function.call("llvm.amdgcn.make.buffer.rsrc.p8.p1", "ptr addrspace(8)", pointer, *limits)
        return [buffer, function.select(mask, distance, int32(_BUFFER_BYTES)), shift]

    def _load_buffer(self, result: ir.Value, addressing: list[Register]) -> Register:
        type = _buffer_type(result)
        loaded = self.function.call(f"llvm.amdgcn.raw.ptr.buffer.load.{llvm.suffix(type)}", type, *addressing)
        return self.function.cast("bitcast", loaded, self.type_of(result))

    def lower_machine(self, operation: ir.Operation, *operands: Register) -> list[Register]:
        if "amd" not in operation.attributes:
            return super().lower_machine(operation, *operands)
        return getattr(self, f"_machine_{operation.attributes['amd']}")(operation, *operands)

    def _machine_load_buffer(self, operation: ir.Operation, *source: Register) -> list[Register]:
        return [self._load_buffer(operation.result, [*self._addressing(*source), int32(0)])]

    def _machine_copy_to_shared(
        self, operation: ir.Operation, memory: Register, place: Register, *source: Register
    ) -> list[Register]:
        buffer, *offsets = self._addressing(*source)
        arguments = buffer, self.element_pointer(memory, place, 1), int32(16), *offsets, int32(0), int32(0)
        with self._scope("copies", apart_from="reads"):
            self.function.call("llvm.amdgcn.raw.ptr.buffer.load.lds", "void", *arguments)
        return []

    def _machine_load_transposed(
        self, operation: ir.Operation, memory: Register, place: Register
    ) -> list[Register]:
        bits = 8 * operation.result.dtype.itemsize
        type, pointer = {8: "<2 x i32>", 16: "<4 x i16>"}[bits], self._shared_element(operation, 1)
        with self._scope("reads", apart_from="copies"):
            column = self.function.call(
                f"llvm.amdgcn.ds.read.tr{bits}.b64.{llvm.suffix(type)}", type, pointer
            )
        return [self.function.cast("bitcast", column, self.type_of(operation.result))]

    def _machine_packed_fma(self, operation: ir.Operation, *pairs: Register) -> list[Register]:
        return [self.function.call("llvm.fma.v2f32", "<2 x float>", *pairs)]

    @contextmanager
    def _scope(self, own: str, apart_from: str) -> Iterator[None]:
        """Unless told that they are apart, LLVM waits for every copy to LDS before each read of it."""
        node, trailer = self.module.metadata, self.function.trailer
        domain = node('!{!"lds"}')
        scopes = [node("!{" + node(f'!{{!"{name}", {domain}}}') + "}") for name in (own, apart_from)]
        if self._has_copies:
            self.function.trailer += ", !alias.scope {}, !noalias {}".format(*scopes)
        yield
        self.function.trailer = trailer

    def lower_load(
        self, operation: ir.Operation, pointer: Register, offset: Register, mask: Register | None = None
    ) -> Register | None:
        access = self._buffer_access(operation, pointer, offset, mask, operation.result)
        if access is not None:
            return self._load_buffer(operation.result, access[1])
        if operation.operands[0].type.space != "shared" or mask is not None:
            return super().lower_load(operation, pointer, offset, mask)
        type, element = (
            self.type_of(operation.result),
            self._shared_element(operation, operation.result.dtype.itemsize),
        )
        with self._scope("reads", apart_from="copies"):
            return self.function.compute(
                type, f"load {type}, {element}, align {operation.attributes['alignment']}"
            )

    def _shared_element(self, access: ir.Operation, itemsize: int) -> Register:
        function, pointer = self.function, self._register(access.operands[0])
        terms, constant = self._displacements.split(access.operands[1])
        variable = int32(0)
        for value, factor in terms:
            term = self.byte_offset(function.cast("trunc", self._register(value), "i32"), factor)
            variable = function.binary("add", variable, term)
        return self.element_pointer(
            self.element_pointer(pointer, variable, itemsize), int32(constant), itemsize
        )

    def lower_store(
        self,
        operation: ir.Operation,
        pointer: Register,
        offset: Register,
        value: Register,
        mask: Register | None = None,
    ) -> None:
        access = self._buffer_access(operation, pointer, offset, mask, operation.operands[2])
        if access is not None:
            type, addressing = access
            data = self.function.cast("bitcast", value, type)
            self.function.call(
                f"llvm.amdgcn.raw.ptr.buffer.store.{llvm.suffix(type)}", "void", data, *addressing
            )
        elif operation.operands[0].type.space == "shared" and mask is None:
            element = self._shared_element(operation, operation.operands[2].dtype.itemsize)
            self.function.do(f"store {value}, {element}, align {operation.attributes['alignment']}")
        else:
            super().lower_store(operation, pointer, offset, value, mask)
