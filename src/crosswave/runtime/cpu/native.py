"""Loads pool.ll and builtins.ll, and makes Python functions of their code."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int32, c_void_p, py_object
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from crosswave.codegen import host

_new_builtin = PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _code() -> Any:
    text = "".join(Path(__file__).with_name(name).read_text() for name in ("pool.ll", "builtins.ll"))
    return host.load_object(host.cached_object(text, 1))


def create_pool(helpers: int) -> int | None:
    return CFUNCTYPE(c_void_p, c_int32)(_code().address("create_pool"))(helpers)


def launcher(kernel: bytes, otherwise: Callable[..., object], exhausted: Callable[[], None]) -> Any:
    """See `launch_kernel` in builtins.ll."""
    return _new_builtin(_code().address("launch_method"), (kernel, otherwise, exhausted), None)


def header_reader() -> Callable[[np.ndarray], bytes]:
    """A function that is equal for arrays of one address, layout, dtype object and flags.

    It does not check that it is given an array.
    """
    return _new_builtin(_code().address("header_method"), object.__basicsize__, None)
