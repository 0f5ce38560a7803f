"""Tells NumPy arrays apart quickly. The work is in headers.ll."""

from collections.abc import Callable
from ctypes import PYFUNCTYPE, py_object
from functools import cache
from pathlib import Path

import numpy as np

from crosswave.codegen import host


@cache
def header_reader() -> Callable[[np.ndarray], bytes]:
    """A function that is equal for arrays of one address, layout, dtype object and flags.

    The function does not check that it is given an array.
    """
    code = host.load_source(Path(__file__).with_name("headers.ll"))
    return PYFUNCTYPE(py_object, py_object)(code.address("create_reader"))(object.__basicsize__)
