"""GGUF's tensor types. Each is a function from a block, and the number of a run in it, to that run's values.

Offsets are in bytes. Every kernel decodes through these functions, and knows no format of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8, DType
from crosswave.kernels.quantised.blocks import RUN, Block, Codes, as_half, byte_of


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    number: int
    """GGUF's."""
    block_values: int
    block_bytes: int
    decode: Callable[[Block, Any], Codes] | None = None
    """None where the values are plain floats."""
    runs_alike: int = 1
    """How many neighbouring runs have one scale."""
    storage: DType = UINT8
    codebook_words: int = 0
    run_spacing: int = 1
    """How far apart the runs that share bytes are."""

    @property
    def has_codebook(self) -> bool:
        return self.codebook_words > 0

    @property
    def block_elements(self) -> int:
        return self.block_bytes // self.storage.itemsize

    def elements(self, runs: Any) -> Any:
        """How many store this many runs, or for part of a block, its share of them."""
        return runs * RUN * self.block_elements // self.block_values


def _nibbles(block: Block, offset: int, run: Any) -> Any:
    """A strip's low nibbles are the first run, and its high ones the second."""
    return block.bits(block.strip(offset), 4 * run, 4)


def _five_bits(block: Block, offset: int, run: Any) -> Any:
    """A word with the top bit of each value, and then the nibbles."""
    tops = block.words(offset, 1)[0] >> RUN * run
    high = cw.vector(*(block.spread(tops >> column) for column in block.columns()))
    return _nibbles(block, offset + 4, run) | high << 4


def _q4_0(block: Block, run: Any) -> Codes:
    return Codes(block, _nibbles(block, 2, run), 4, block.half(0), zero=8)


def _q4_1(block: Block, run: Any) -> Codes:
    return Codes(block, _nibbles(block, 4, run), 4, block.half(0), minimum=-block.half(2))


def _q5_0(block: Block, run: Any) -> Codes:
    return Codes(block, _five_bits(block, 2, run), 5, block.half(0), zero=16)


def _q5_1(block: Block, run: Any) -> Codes:
    return Codes(block, _five_bits(block, 4, run), 5, block.half(0), minimum=-block.half(2))


def _q8_0(block: Block, run: Any) -> Codes:
    return Codes(block, block.strip(2, run), 8, block.half(0))


def _planes(block: Block, offset: int, run: Any, bits: int, strips: int = 2) -> Any:
    """The K formats' packing: a few strips give a run each from their lowest bits, then from the next, and so on."""
    rest, strip = divmod(run, strips)
    stretch, plane = divmod(rest, 8 // bits)
    return block.bits(block.strip(offset, strips * stretch + strip), bits * plane, bits)


def _q2_k(block: Block, run: Any) -> Codes:
    factors = np.int32(block.integer(0, 1, run))
    scale, minimum = block.half(80) * np.float32(factors & 15), block.half(82) * np.float32(factors >> 4)
    return Codes(block, _planes(block, 16, run, 2), 2, scale, minimum=minimum, place=run // 2 % 4 * 2)


def _q3_k(block: Block, run: Any) -> Codes:
    low = block.integer(96, 1, run % 8) >> run // 8 * 4 & 15
    high = block.integer(104, 1, run % 4) >> run // 4 * 2 & 3
    scale = block.half(108) * np.float32(np.int32(low | high << 4) - 32)
    return Codes(block, _planes(block, 32, run, 2) | _planes(block, 0, run, 1) << 2, 3, scale, zero=4)


def _with_six_bit_factors(block: Block, run: Any, words: Any, bits: int) -> Codes:
    """Each two runs have a scale and a minimum. The last four of either borrow their top bits from the first."""
    halves, scales, minimums, nibbles = block.words(0, 4)

    def factor(first: Any, last: Any) -> Any:
        four = np.where(run < 8, first & 0x3F3F3F3F, last & 0x0F0F0F0F | first >> 2 & 0x30303030)
        return np.float32(np.int32(byte_of(four, run // 2 % 4)))

    scale = as_half(halves) * factor(scales, nibbles)
    return Codes(block, words, bits, scale, minimum=as_half(halves >> 16) * factor(minimums, nibbles >> 4))


def _q4_k(block: Block, run: Any) -> Codes:
    return replace(_with_six_bit_factors(block, run, _planes(block, 16, run, 4), 4), place=run // 2 % 2 * 4)


def _q5_k(block: Block, run: Any) -> Codes:
    return _with_six_bit_factors(block, run, _planes(block, 48, run, 4) | _planes(block, 16, run, 1) << 4, 5)


def _q6_k(block: Block, run: Any) -> Codes:
    words = _planes(block, 0, run, 4, strips=4) | _planes(block, 128, run, 2) << 4
    scale = block.half(208) * np.float32(np.int8(block.integer(192, 1, run)))
    return Codes(block, words, 6, scale, zero=32)


def _iq2_xxs(block: Block, run: Any) -> Codes:
    """Each eight values are an entry of the codebook, which has two words for each, and seven signs."""
    entries, signs = (block.integer(offset, 4, run // 2 * 2) for offset in (2, 6))

    def codes(column: Any) -> Any:
        eight, place = divmod(run % 2 * RUN + column, 8)
        magnitudes = block.codebook[byte_of(entries, eight) * 2 + place // 4] >> place % 4 * 8
        seven = signs >> 7 * eight & 127
        parity = np.uint32(0x6996) >> ((seven ^ seven >> 4) & 15) & 1  # The constant is a table of sixteen.
        negative = block.spread((seven | parity << 7) >> place)
        return ((magnitudes | block.each(64)) ^ negative * 127) + negative

    scale = block.half(0) * (np.float32(np.int32(signs >> 28)) + 0.5) * 0.25
    return Codes(block, cw.vector(*map(codes, block.columns())), 7, scale, zero=64)


FORMATS = {
    each.name: each
    for each in (
        Format("F32", 0, 1, 4, storage=FLOAT32),
        Format("F16", 1, 1, 2, storage=FLOAT16),
        Format("BF16", 30, 1, 2, storage=BFLOAT16),
        Format("Q4_0", 2, 32, 18, _q4_0, runs_alike=2),
        Format("Q4_1", 3, 32, 20, _q4_1, runs_alike=2),
        Format("Q5_0", 6, 32, 22, _q5_0, runs_alike=2),
        Format("Q5_1", 7, 32, 24, _q5_1, runs_alike=2),
        Format("Q8_0", 8, 32, 34, _q8_0, runs_alike=2),
        Format("Q2_K", 10, 256, 84, _q2_k, run_spacing=2),
        Format("Q3_K", 11, 256, 110, _q3_k, run_spacing=2),
        Format("Q4_K", 12, 256, 144, _q4_k, runs_alike=2),
        Format("Q5_K", 13, 256, 176, _q5_k, runs_alike=2),
        Format("Q6_K", 14, 256, 210, _q6_k, run_spacing=2),
        Format("IQ2_XXS", 16, 256, 66, _iq2_xxs, runs_alike=2, codebook_words=512),
    )
}
