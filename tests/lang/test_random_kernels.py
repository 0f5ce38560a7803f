"""Random kernels against plain Python. For the long mode, set CROSSWAVE_TEST_SEEDS."""

import os
import runpy

import numpy as np
import pytest
from support.kernels import assert_equal, poison, run
from support.random_kernels import COUNT, GROUP, ROWS, Program

SEEDS = range(int(os.environ.get("CROSSWAVE_TEST_SEEDS", 3)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.alternating
def test_a_random_kernel_computes_what_python_does(device, seed, tmp_path):
    program = Program(seed)
    path = tmp_path / "generated.py"
    path.write_text(program.source)
    xs = program.inputs()
    expected = poison((ROWS, COUNT)), np.full((ROWS, COUNT), 0.125)
    results = run(device, runpy.run_path(str(path))["kernel"], expected, xs, ndrange=COUNT, group=GROUP)
    program.evaluate(expected, xs)
    for result, wanted in zip(results, expected, strict=True):
        assert_equal(result, wanted, path)
