"""The chips that Crosswave compiles for. A new chip of a known family is one entry here."""

from dataclasses import replace

from crosswave.targets import matrix
from crosswave.targets.host import host_processor
from crosswave.targets.target import Banks, Target, Wait


def _one_wait(global_count: int, shared_count: int, export_count: int) -> dict[str, Wait]:
    """Before RDNA4 one instruction has a field for each count, in these bits. A full field waits for nothing."""
    return {
        "global_load": Wait("waitcnt", global_count, shared_count | export_count),
        "shared_load": Wait("waitcnt", shared_count, global_count | export_count),
    }


_GCN5 = Target(
    "gfx9",
    "amdgpu",
    "gfx9",
    wave_size=64,
    shared_bytes=65536,
    registers=256,
    multiprocessors=0,
    features=frozenset({"fast_math", "schedule_hints", "buffer_loads"}),
    banks=Banks(wide_lanes=(1, 2, 20)),
    buffer_format=0x00027000,
    waits=_one_wait(0xC00F, 0x0F00, 0x0070),
)
_CDNA1 = replace(_GCN5, registers=512, matrix_instructions=matrix.CDNA1)
_CDNA2 = replace(_CDNA1, matrix_instructions=matrix.CDNA2)
_CDNA3 = replace(_CDNA1, matrix_instructions=matrix.CDNA3, chiplets=8)
_CDNA4 = replace(
    _CDNA3,
    matrix_instructions=matrix.CDNA4,
    shared_bytes=163840,
    banks=Banks(256, (1, 2, 12, 20)),
    features=_CDNA3.features | {"bfloat16_conversion", "direct_to_shared", "transposing_loads"},
)
# Bits 28 and 29 ask for the range check by byte offset, which is the only kind before RDNA.
_RDNA = replace(_GCN5, wave_size=32, buffer_format=0x31027000, waits=_one_wait(0xC00F, 0x3F00, 0x0070))
_RDNA3 = replace(_RDNA, matrix_instructions=matrix.RDNA3, waits=_one_wait(0xFC00, 0x03F0, 0x0007))
_RDNA4 = replace(
    _RDNA,
    matrix_instructions=matrix.RDNA4,
    banks=Banks(),
    waits={"global_load": Wait("wait.loadcnt", 0x3F), "shared_load": Wait("wait.dscnt", 0x3F)},
)

# Each chip's multiprocessors as HIP counts them: on RDNA, a pair of compute units is one.
_AMD_FAMILIES = (
    (_GCN5, {"gfx900": 64, "gfx902": 11, "gfx906": 60, "gfx90c": 8, "gfx9-generic": 60}),
    (_CDNA1, {"gfx908": 120}),
    (_CDNA2, {"gfx90a": 110}),
    (_CDNA3, {"gfx942": 304}),
    # The two chips' 8-bit floats differ.
    (replace(_CDNA3, matrix_instructions=matrix.CDNA3_AND_4), {"gfx9-4-generic": 304}),
    (_CDNA4, {"gfx950": 256}),
    (_RDNA, {"gfx1010": 20, "gfx1011": 20, "gfx1012": 11, "gfx10-1-generic": 20}),
    (_RDNA, {"gfx1030": 40, "gfx1031": 20, "gfx1032": 16, "gfx1033": 4, "gfx1034": 8}),
    (_RDNA, {"gfx1035": 6, "gfx1036": 1, "gfx10-3-generic": 40}),
    (_RDNA3, {"gfx1100": 48, "gfx1101": 30, "gfx1102": 16, "gfx1103": 6, "gfx11-generic": 48}),
    (_RDNA3, {"gfx1150": 8, "gfx1151": 20, "gfx1152": 4, "gfx1153": 2}),
    (_RDNA4, {"gfx1200": 16, "gfx1201": 32, "gfx12-generic": 32}),
)


def _amd_chip(family: Target, name: str, multiprocessors: int) -> Target:
    version = 6 if name.endswith("-generic") else 5
    return replace(
        family, name=name, processor=name, multiprocessors=multiprocessors, code_object_version=version
    )


_AMPERE_FEATURES = frozenset({"async_copy", "fast_math", "fast_tanh", "load_matrices"})

GPUS = (
    *(_amd_chip(family, *chip) for family, chips in _AMD_FAMILIES for chip in chips.items()),
    # Every later NVIDIA chip runs this PTX, so shared memory is the least that any of them offers.
    Target(
        "sm_80",
        "nvptx",
        "sm_80",
        wave_size=32,
        shared_bytes=99 * 1024,
        registers=255,
        multiprocessors=108,
        matrix_instructions=matrix.AMPERE,
        features=_AMPERE_FEATURES,
    ),
    Target(
        "sm_90",
        "nvptx",
        "sm_90a",
        wave_size=32,
        shared_bytes=227 * 1024,
        registers=255,
        multiprocessors=132,
        matrix_instructions=matrix.HOPPER,
        features=_AMPERE_FEATURES | {"clusters", "fast_float64", "tensor_copy", "warpgroup_matrix"},
    ),
)


_X86_64_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_X86_64_V3 = (*_X86_64_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_X86_64_V4 = (*_X86_64_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
# Plans for an unknown processor are cut for this many threads.
_TYPICAL_CORES = 16


def _cpu(name: str, processor: str, vector_bytes: int, registers: int, cores: int) -> Target:
    return Target(
        name,
        "cpu",
        processor,
        wave_size=vector_bytes // 4,
        shared_bytes=8 * 1024 * 1024,
        registers=registers,
        multiprocessors=cores,
    )


def _portable_cpu(
    name: str, architecture: str, vector_bytes: int, registers: int, instructions: tuple[str, ...]
) -> Target:
    processor = "generic" if name == architecture else name
    target = _cpu(f"cpu:{name}", processor, vector_bytes, registers, _TYPICAL_CORES)
    return replace(target, triple=f"{architecture}-unknown-linux-gnu", instructions=instructions)


PORTABLE_CPUS = (
    _portable_cpu("x86-64-v2", "x86_64", 16, 16, _X86_64_V2),
    _portable_cpu("x86-64-v3", "x86_64", 32, 16, _X86_64_V3),
    _portable_cpu("x86-64-v4", "x86_64", 64, 32, _X86_64_V4),
    _portable_cpu("aarch64", "aarch64", 16, 32, ("fp-armv8", "neon")),
)


def host_target() -> Target:
    host = host_processor()
    return _cpu("cpu", "host", host.vector_bytes, host.vector_registers, host.cores)
