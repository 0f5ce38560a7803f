"""Each mistake is a CompileError at the user's own line, with a remedy."""

import runpy

import numpy as np
import pytest

import crosswave as cw

SOURCE = """\
import itertools, math, random, time
from dataclasses import dataclass
import numpy as np
import crosswave as cw

LIST, TABLE, HOST, ENDLESS = [1, 2], {{1: 2}}, np.ones(3), itertools.count()
DEVICE = cw.zeros(3, cw.float32, device="cpu")

@dataclass(frozen=True)
class Frozen:
    x: int

@dataclass(frozen=True)
class Checked:
    x: int
    def __post_init__(self): pass

@dataclass
class Thawed:
    x: int

def identity(value): return value
def adder(amount): return lambda value: value + amount
def generator(): yield 1

@cw.kernel
def other(x): pass

@cw.kernel
def kernel(x, m, n, byte):
    i = cw.global_id(0)
    {body}
"""

# A body, in which the last line is wrong unless another is marked with `# here`, and words of the error.
MISTAKES = {
    # What the language lacks.
    "y = [1, 2]": "lists",
    "y = [k for k in range(3)]": "lists",
    "y = {1: 2}": "dictionaries",
    "y = list((1, 2))": "list() cannot be called",
    "try:  # here\n    pass\nfinally:\n    pass": "exceptions",
    "raise ValueError": "exceptions",
    "import os": "`import`",
    "y = sorted((x[0], x[1]))": "keys that are known at compile time",
    "y = Frozen(i) < Frozen(1)": "expected a number",
    "del i": "`del`",
    "x[0] = (y := 1)": ":=",
    "async def f(): pass": "this kind of Python",
    "print(x)": "cannot be printed",
    "print(f'{x[i]:d}')": "Unknown format code",
    "print(i, colour=1)": "colour",
    "assert x[i] > 0, f'{x[i]:d}'": "Unknown format code",
    "def f():\n    assert False, 'no way'  # here\nf()": "assertion failed: no way",
    "assert x.ndim == 2, f'rank {x.ndim}'": "assertion failed: rank 1",
    "return 1": "cannot return a value",
    "def f(k):\n    return f(k - 1) + f(k - 2) if k > 1 else 1  # here\nx[0] = f(n)": "no recursion",
    "def f():\n    while True: pass\nf()": "never finishes",
    "generator()": "generator",
    "x[0] = 1j": "a Python complex cannot become",
    # Names and paths.
    "x[0] = missing": "`missing` is not defined",
    "if n:\n    y = 1\nx[0] = y": "may not have been assigned",
    "for k in range(n):\n    pass\nx[0] = k": "may not have been assigned",
    "y += 1": "may not have been assigned",
    "y = None\nif n:\n    y = 1\nx[0] = y": "an int on one path and None on another",
    "y = x if n else m": "1-D float32 array in global memory on one path and a 2-D",
    "y = x if n else cw.shared(4, cw.float32)": "shared memory",
    "t = ()\nfor k in range(n):\n    t += (k,)  # here": "a tuple of 0 on one path and a tuple of 1",
    "f = math.sin if n else math.cos": "differs from one path to another",
    "while True:\n    f = adder(x[i] + 1)\n    if x[0]: break\nx[0] = f(1)": "differs from one path",
    "y = -1\nif n:\n    y = byte\nx[0] = y": "-1 on one path, which the uint8",
    "y = byte\nfor k in range(n):\n    y = 256\nx[0] = y": "256 on one path, which the uint8",
    "def f():\n    if n:\n        return 1\nx[0] = f()": "the value of f() is an int on one path",
    "a, b = 1, 2, 3": "cannot unpack 3 values",
    "a, b = i": "cannot iterate over an int",
    # Types.
    "x[0] = byte + 300": "300 is out of bounds for uint8",
    "x[0] = i + 2**70": "out of bounds for int64",
    "x[0] = x[0] & 1": "needs integers",
    "x[0] = (x[0] > 0) - (x[1] > 0)": "cannot be subtracted",
    "x[0] = cw.int8(byte) ** -1": "negative power",
    "x[0] = x + 1": "expected a number, but this is a 1-D float32 array",
    "x += 1": "expected a number",
    "x[0] = i @ i": "matmul() cannot be called",
    "x[0] = 'text'": "a str",
    "x[0] = (1, 2) * i": "cannot be combined",
    "x[0] = (1, 2)[2]": "IndexError",
    "x[0] = cw.int8(300)": "out of bounds",
    "x[0] = cw.float32(x)": "expected a number",
    "x[0] = pow(i, 2, 3)": "pow() does not take 3 arguments",
    "x[0] = np.add(i, 1, dtype=float)": "cannot be called",
    "x[0] = cw.bitcast(byte, cw.float32)": "cannot be read as float32",
    "x[0] = x[0].astype('longdouble')": "not a supported element type",
    "if x: pass": "neither true nor false",
    "if cw.vector(i, 1) > 0: pass": "neither true nor false",
    "if x == m: pass": "compared as a whole",
    "x(0)": "cannot be called",
    "i[0]": "cannot index an int",
    "x.sum()": "has no attribute `sum`",
    "i.value": "has no attribute `value`",
    "math.sine(1)": "math has no attribute `sine`",
    "Frozen(1).x = 2": "attributes cannot be assigned",
    "Thawed(i)": "Thawed() cannot be called",
    "Checked(i)": "has its own __post_init__",
    "for k in range(2**70): pass": "out of bounds for int64",
    "x[0] // cw.Divisor(3)": "must be an integer",
    "Frozen()": "missing 1 required",
    "identity(1, 2)": "in the call to identity()",
    "cw.global_id(0, 1)": "takes from 0 to 1",
    # Indices and loops.
    "x[0.5] = 1": "an index must be an integer",
    "x[i / 2] = 1": "an index must be an integer",
    "x[i > 0] = 1": "an index must be an integer",
    "x[..., 0, ...] = 1": "only one `...`",
    "m[0] = 1": "one element at a time",
    "x[::0]": "cannot be zero",
    "x[::n]": "known at compile time",
    "x[0.5:]": "must be an integer",
    "cw.private(4, cw.int32)[4] = 1": "outside axis 0",
    "(1, x)[i]": "on one path",
    "(1, 2)[2]": "IndexError",
    "(1, 2)[0] = 1": "cannot assign to an item",
    "for k in range(x[0]): pass": "must be an integer",
    "for k in range(0, n, 0): pass": "cannot be zero",
    "for k in cw.unroll(range(n)): pass": "known at compile time",
    "for k in cw.unroll(range(10**9)): pass": "too many to unroll",
    "for k in enumerate(range(10**9)): pass": "too many to unroll",
    "x[0] = sum(range(10**12))": "too many to unroll",
    "y = tuple(2 * each for each in x)": "known at compile time",
    "for k in ENDLESS: pass": "cannot iterate",
    # Values that could change behind compiled code, and functions for the host.
    "x[0] = LIST[0]": "can change",
    "x[0] = len(LIST)": "can change",
    "x[0] = max(LIST)": "cannot iterate over a list",
    "x[0] = 1 if LIST else 0": "can change",
    "x[0] = HOST[i]": "can change",
    "x[0] = np.sqrt(HOST)": "can change",
    "x[0] = DEVICE[i]": "can change",
    "for k in HOST: pass": "cannot iterate",
    "x[0] = TABLE[i]": "known at compile time",
    "x[0] = random.random()": "cannot be called",
    "x[0] = random.gauss(0, 1)": "gauss() cannot be called",
    "x[0] = time.time()": "time() cannot be called",
    "y = np.zeros(3)": "zeros() cannot be called",
    "y = np.ones(3)": "ones() cannot be called",
    "y = cw.zeros(3, cw.float32)": "zeros() cannot be called",
    "x[0] = cw.maximum(x[0], 1)": "maximum() cannot be called",
    "other(x, ndrange=1)": "cannot be called",
    # Built-ins.
    "cw.global_id(1)": "axis 1 does not exist",
    "cw.local_id(n)": "known at compile time",
    "cw.shared(n, cw.float32)": "known at compile time",
    "cw.shared(0, cw.float32)": "at least 1",
    "cw.shared(4, 'text')": "not a supported element type",
    "cw.shared(1 << 30, cw.float32)": "shared memory",
    "cw.private(1 << 30, cw.float32)": "private memory",
    "cw.shared(8, cw.uint8)[1:].view(cw.int32, 1)": "aligned",
    "cw.vector()": "at least one element",
    "cw.vector(1, 2)[x[0]]": "must be an integer",
    "cw.vector(1, 2) + cw.vector(1, 2, 3)": "different lengths",
    "cw.load_vector(m, 0, 4)": "needs 2 indices",
    "cw.load_vector(x, 0, 0)": "at least one element",
    "cw.load_vector(x, 0, 10**9)": "at most",
    "cw.store_vector(x, 0, 1.0)": "expected a vector",
    "cw.shuffle(i, 0.5)": "a lane must be an integer",
    "cw.shuffle(x, 0)": "expected a number",
    "cw.wave_sum(x)": "expected a number",
    "cw.wave_max((1, 2))": "expected a number",
    "cw.atomic_add(x[0], 0, 1)": "expected an array",
    "cw.atomic_or(x, 0, 1)": "needs integers",
    "cw.atomic_add(cw.private(1, cw.int32), 0, 1)": "private array",
    "cw.matrix_unit(cw.float16).load_a(x, 0, 0)": "2-D arrays",
    "cw.matrix_unit(cw.float16).multiply(1, 2, 3)": "fragment a must be",
    # What would keep the translator busy for ever.
    **dict.fromkeys(
        (
            "x[0] = 2**10**10",
            "x[0] = pow(base=3, exp=10**10)",
            "x[0] = 1 << 10**11",
            "y = (0,) * 10**11",
            "y = np.int64(10**11) * 'a'",
            "y = 'a'.ljust(10**11)",
            "y = f'{1:99999999999}'",
            "x[0] = math.factorial(10**9)",
            "x[0] = round(1, -10**10)",
            "y = 3\nfor _ in cw.unroll(range(99)): y *= y",
            "y = (3,)\nfor _ in cw.unroll(range(99)): y = (*y, *y)",
            "x.view(cw.float32, 10**10).fill(0)",
        ),
        "too large to compute",
    ),
    "for _ in cw.unroll(range(4096)):\n    for _ in cw.unroll(range(4096)): pass": "250,000 statements",
    "cw.occupancy(0)": "at least 1",
    "cw.nvidia.commit_copies()": "has no cp.async",
}


@pytest.mark.parametrize("body", MISTAKES, ids=lambda body: body.replace("\n", "; "))
def test_a_mistake(body, tmp_path):
    path = tmp_path / "mistaken.py"
    lines = SOURCE.format(body=body.replace("\n", "\n    ")).splitlines()
    path.write_text("\n".join(lines))
    kernel = runpy.run_path(str(path))["kernel"]
    examples = np.zeros(4, np.float32), np.zeros((4, 4), np.float32), 3, np.uint8(1)
    with pytest.raises(cw.CompileError) as caught:
        kernel.compile(*examples, target="gfx942", ndrange=4)
    error = caught.value
    wrong = next((line for line in lines if line.endswith("# here")), lines[-1])
    assert MISTAKES[body] in error.message
    assert (error.file, lines[error.line - 1]) == (str(path), wrong)
    assert error.remedy and wrong.strip() in str(error)


def halve(value):
    return value >> 1


def test_the_trace_leads_through_helpers_to_a_caret():
    @cw.kernel
    def outer(x):
        x[0] = 1 + halve(x[0])

    with pytest.raises(cw.CompileError) as caught:
        outer(np.zeros(1), ndrange=1)
    lines = str(caught.value).splitlines()
    assert lines[2:4] == ["    x[0] = 1 + halve(x[0])", "               ^^^^^^^^^^^"]
    assert lines[5:7] == ["    return value >> 1", "           ^^^^^^^^^^"]


def test_a_kernel_needs_its_source():
    namespace = {}
    exec(compile("def hidden(x): pass", "<nowhere>", "exec"), namespace)
    with pytest.raises(cw.CompileError, match="source of hidden"):
        cw.kernel(namespace["hidden"])(np.zeros(1), ndrange=1)


def test_a_built_in_outside_a_kernel():
    with pytest.raises(cw.Error, match="only inside a kernel"):
        cw.wave_sum(1)
