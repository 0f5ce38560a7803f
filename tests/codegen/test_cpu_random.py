"""Random divergent kernels, against an interpreter that runs one thread at a time.

$CROSSWAVE_TEST_SEEDS sets how many.
"""

import os

import numpy as np
import pytest
from support.random_ir import GROUPS, SLOTS, SOURCE_LENGTH, RandomKernel, interpret
from support.simd import PROCESSORS, run

from crosswave.ir.uniformity import Uniformity


@pytest.mark.parametrize("seed", range(int(os.environ.get("CROSSWAVE_TEST_SEEDS", 30))))
def test_random_kernel(seed):
    kernel = RandomKernel(seed, barriers=seed % 2).kernel
    processor = ["host", *PROCESSORS][seed // 2 % 4]
    generator = np.random.default_rng(seed)
    source = generator.integers(-40, 200, SOURCE_LENGTH, np.int32)
    out = generator.integers(-99, 99, SLOTS * GROUPS * kernel.group_size, np.int32)
    n = generator.integers(1, GROUPS * kernel.group_size, dtype=np.int32)
    expected = out.tolist()
    interpret(kernel, source.tolist(), expected, int(n))
    run(kernel, processor, GROUPS, source, out, n)
    np.testing.assert_array_equal(out, expected)


def test_the_random_kernels_reach_every_kind_of_guess():
    guessed = set()
    for seed in range(0, 60, 2):
        kernel = RandomKernel(seed, barriers=False).kernel
        guesses = Uniformity(kernel, 8, guess=True).guesses
        guessed |= {
            operation.opcode for operation in kernel.body.walk() if guesses.intersection(operation.results)
        }
    assert guessed >= {"less", "less_equal", "equal", "convert", "remainder", "minimum", "shift_right"}
