"""Matrix instructions as data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from crosswave.dtypes import (
    BFLOAT16,
    FLOAT8S,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    DType,
    accumulator_for,
)
from crosswave.targets.layout import Layout, Mode

_E4M3, _E5M2, _E4M3_FNUZ, _E5M2_FNUZ = FLOAT8S


class Intrinsic(NamedTuple):
    """How LLVM wants an instruction called."""

    name: str
    packed_as: DType
    """The element type that it gives the bits of `a` and `b`."""
    arguments: tuple[str, ...]
    """Each is the name of a matrix, or an LLVM constant."""


@dataclass(frozen=True)
class MatrixInstruction:
    """One wave computes `c + a @ b`, where `a` is m by k and `b` is k by n."""

    name: str
    family: str
    operand: DType
    accumulator: DType
    a: Layout
    b: Layout
    c: Layout
    intrinsic: Intrinsic | None = None
    """None where the code generator spells the instruction itself."""

    @property
    def m(self) -> int:
        return self.c.shape[0]

    @property
    def n(self) -> int:
        return self.c.shape[1]

    @property
    def k(self) -> int:
        return self.a.shape[1]


def _rows_of(k: int, parts: int) -> Layout:
    """AMD's left operand: sixteen lanes take a row each, and `parts` such sets share the depth."""
    return Layout((Mode(16, row=1), Mode(parts, column=k // parts)), (Mode(k // parts, column=1),))


def _mfma(
    name: str, intrinsic: str, operand: DType, k: int, packed_as: DType | None = None
) -> MatrixInstruction:
    """A 16x16 instruction of CDNA, which draws less power per product than the 32x32 ones."""
    a = _rows_of(k, parts=4)
    if operand == FLOAT64:
        c = Layout((Mode(16, column=1), Mode(4, row=1)), (Mode(4, row=4),))
    else:
        c = Layout((Mode(16, column=1), Mode(4, row=4)), (Mode(4, row=1),))
    no_broadcast = ("i32 0",) * 3
    call = Intrinsic(f"llvm.amdgcn.mfma.{intrinsic}", packed_as or operand, ("a", "b", "c", *no_broadcast))
    return MatrixInstruction(name, "mfma", operand, accumulator_for(operand), a, a.transposed(), c, call)


def _scaled_mfma(operand: DType, format: int) -> MatrixInstruction:
    """CDNA4 multiplies 8-bit floats twice as fast in this form. With scales of zero, LLVM leaves the scaling out."""
    intrinsic = "scale.f32.16x16x128.f8f6f4.v8i32.v8i32"
    # A kernel's place in the cache depends on the name alone, so that must say the format too.
    name = "v_mfma_f32_16x16x128_f8f6f4" + (f" cbsz:{format} blgp:{format}" if format else "")
    plain = _mfma(name, intrinsic, operand, 128)
    arguments = "a", "b", "c", f"i32 {format}", f"i32 {format}", *("i32 0",) * 4
    return replace(plain, intrinsic=Intrinsic(f"llvm.amdgcn.mfma.{intrinsic}", INT32, arguments))


def _wmma(a: Layout, c: Layout, has_float8: bool = False) -> tuple[MatrixInstruction, ...]:
    """RDNA's 16x16x16 instructions, in waves of 32."""
    signed_without_clamp = "i1 true", "a", "i1 true", "b", "c", "i1 false"
    variants = [
        ("f32", "f16", FLOAT16, FLOAT16, ("a", "b", "c")),
        ("f32", "bf16", BFLOAT16, INT16, ("a", "b", "c")),
        ("i32", "iu8", INT8, INT32, signed_without_clamp),
    ]
    if has_float8:
        variants += [
            ("f32", "fp8_fp8", _E4M3, INT32, ("a", "b", "c")),
            ("f32", "bf8_bf8", _E5M2, INT32, ("a", "b", "c")),
        ]
    instructions = []
    for result, suffix, operand, packed_as, arguments in variants:
        name = f"v_wmma_{result}_16x16x16_{suffix}"
        call = Intrinsic(
            f"llvm.amdgcn.wmma.{result}.16x16x16.{suffix.replace('_', '.')}", packed_as, arguments
        )
        instructions.append(
            MatrixInstruction(name, "wmma", operand, accumulator_for(operand), a, a.transposed(), c, call)
        )
    return tuple(instructions)


def _mma_sync(name: str, operand: DType) -> MatrixInstruction:
    packed = 4 // operand.itemsize
    quads, word, deeper = (
        (Mode(4, column=packed), Mode(8, row=1)),
        Mode(packed, column=1),
        Mode(2, column=4 * packed),
    )
    a = Layout(quads, (word, Mode(2, row=8), deeper))
    b = Layout(quads, (word, deeper)).transposed()
    c = Layout((Mode(4, column=2), Mode(8, row=1)), (Mode(2, column=1), Mode(2, row=8)))
    return MatrixInstruction(name, "mma.sync", operand, FLOAT32, a, b, c)


def _mma_sync_float64(m: int, k: int) -> MatrixInstruction:
    quads = (Mode(4, column=1), Mode(8, row=1))
    down, deeper = Mode(m // 8, row=8), Mode(k // 4, column=4)
    a, b = Layout(quads, (down, deeper)), Layout(quads, (deeper,)).transposed()
    c = Layout((Mode(4, column=2), Mode(8, row=1)), (Mode(2, column=1), down))
    name = f"mma.sync.aligned.m{m}n8k{k}.row.col.f64.f64.f64.f64"
    return MatrixInstruction(name, "mma.sync", FLOAT64, FLOAT64, a, b, c)


_CDNA1_FLOAT16 = _mfma("v_mfma_f32_16x16x16f16", "f32.16x16x16f16", FLOAT16, 16)
_CDNA1_FLOAT32 = _mfma("v_mfma_f32_16x16x4f32", "f32.16x16x4f32", FLOAT32, 4)
_CDNA1_INT8 = _mfma("v_mfma_i32_16x16x16i8", "i32.16x16x16i8", INT8, 16, INT32)
_CDNA3_FLOAT32 = _mfma("v_mfma_f32_16x16x4_f32", "f32.16x16x4f32", FLOAT32, 4)
_CDNA3_FLOAT64 = _mfma("v_mfma_f64_16x16x4_f64", "f64.16x16x4f64", FLOAT64, 4)

CDNA1 = (
    _CDNA1_FLOAT16,
    _mfma("v_mfma_f32_16x16x8bf16", "f32.16x16x8bf16", BFLOAT16, 8, INT16),
    _CDNA1_FLOAT32,
    _CDNA1_INT8,
)
CDNA2 = (
    _CDNA1_FLOAT16,
    _mfma("v_mfma_f32_16x16x16bf16_1k", "f32.16x16x16bf16.1k", BFLOAT16, 16, INT16),
    _CDNA1_FLOAT32,
    _mfma("v_mfma_f64_16x16x4f64", "f64.16x16x4f64", FLOAT64, 4),
    _CDNA1_INT8,
)
CDNA3_AND_4 = (
    _mfma("v_mfma_f32_16x16x16_f16", "f32.16x16x16f16", FLOAT16, 16),
    _mfma("v_mfma_f32_16x16x16_bf16", "f32.16x16x16bf16.1k", BFLOAT16, 16, INT16),
    _CDNA3_FLOAT32,
    _CDNA3_FLOAT64,
    _mfma("v_mfma_i32_16x16x32_i8", "i32.16x16x32.i8", INT8, 32, INT64),
)
CDNA3 = (
    *CDNA3_AND_4,
    _mfma("v_mfma_f32_16x16x32_fp8_fp8", "f32.16x16x32.fp8.fp8", _E4M3_FNUZ, 32, INT64),
    _mfma("v_mfma_f32_16x16x32_bf8_bf8", "f32.16x16x32.bf8.bf8", _E5M2_FNUZ, 32, INT64),
)
CDNA4 = (
    _mfma("v_mfma_f32_16x16x32_f16", "f32.16x16x32.f16", FLOAT16, 32),
    _mfma("v_mfma_f32_16x16x32_bf16", "f32.16x16x32.bf16", BFLOAT16, 32),
    _CDNA3_FLOAT32,
    _CDNA3_FLOAT64,
    _mfma("v_mfma_i32_16x16x64_i8", "i32.16x16x64.i8", INT8, 64, INT32),
    _scaled_mfma(_E4M3, 0),
    _scaled_mfma(_E5M2, 1),
)

# Both halves of an RDNA3 wave hold all of both operands.
RDNA3 = _wmma(
    a=Layout((Mode(16, row=1), Mode(2)), (Mode(16, column=1),)),
    c=Layout((Mode(16, column=1), Mode(2, row=1)), (Mode(8, row=2),)),
)
RDNA4 = _wmma(
    a=_rows_of(16, parts=2),
    c=Layout((Mode(16, column=1), Mode(2, row=8)), (Mode(8, row=1),)),
    has_float8=True,
)

_NVIDIA_HALVES = (
    _mma_sync("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", FLOAT16),
    _mma_sync("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", BFLOAT16),
)
AMPERE = (*_NVIDIA_HALVES, _mma_sync_float64(8, 4))
# Ampere's shape reaches only half of Hopper's float64 rate.
HOPPER = (
    *_NVIDIA_HALVES,
    _mma_sync_float64(16, 8),
    _mma_sync("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", _E4M3),
    _mma_sync("mma.sync.aligned.m16n8k32.row.col.f32.e5m2.e5m2.f32", _E5M2),
)


def warpgroup_accumulator(columns: int) -> Layout:
    """The 64-row result of Hopper's wgmma, which four warps hold between them."""
    return AMPERE[0].c.extended((Mode(4, row=16),), (Mode(columns // 8, column=8),))
