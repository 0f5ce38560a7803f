"""The maths library keeps its error bounds, and gives NumPy's answers at the edges."""

import functools
import itertools
import math

import numpy as np
import pytest
from support import maths

import crosswave as cw
from crosswave.codegen import scalar

each_float = pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
each_group = pytest.mark.parametrize("group", maths.GROUPS)

INF, NAN = math.inf, math.nan


def run_group(device, group, arguments):
    """Every test of a group runs the same kernel, so it is compiled once."""
    return maths.evaluate(device, [case.function for case in maths.GROUPS[group]], arguments)


@functools.cache
def judged_points(group, dtype):
    arguments = [maths.arguments_for(case, dtype, 120) for case in maths.GROUPS[group]]
    return arguments, [maths.exact_values(*each) for each in zip(maths.GROUPS[group], arguments, strict=True)]


def assert_within(case, arguments, errors):
    worst = errors.argmax()
    assert errors[worst] <= case.bound, f"{case.name} at {[each[worst] for each in arguments]}"


def assert_bounds_hold(device, group, dtype):
    cases = maths.GROUPS[group]
    arguments, exact = judged_points(group, dtype)
    results = run_group(device, group, arguments)
    for case, operands, ours, theirs in zip(cases, arguments, results, exact, strict=True):
        assert_within(case, operands, maths.errors_against_mpmath(case, operands, ours, theirs))

    arguments = [maths.arguments_for(case, dtype, 20_000, seed=3) for case in cases]
    for case, operands, ours in zip(cases, arguments, run_group(device, group, arguments), strict=True):
        errors = maths.errors_against_numpy(case, operands, ours)
        if errors is not None:
            assert_within(case, operands, errors)


@each_float
@each_group
@pytest.mark.alternating
def test_errors_are_within_bounds(device, group, dtype):
    assert_bounds_hold(device, group, dtype)


@each_float
@each_group
def test_bounds_hold_where_nothing_contracts(monkeypatch, tmp_path, group, dtype):
    """As on a processor without FMA instructions."""
    flags, removed = scalar._flags, []

    def without_contraction(operation):
        removed.append("contract" in flags(operation))
        return "" if removed[-1] else flags(operation)

    monkeypatch.setattr(scalar, "_flags", without_contraction)
    monkeypatch.setenv("CROSSWAVE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(maths, "apply_each", cw.kernel(maths.apply_each.__wrapped__))
    assert_bounds_hold("cpu", group, dtype)
    assert any(removed)


def test_the_measure_of_error_counts_last_places():
    largest = np.finfo(np.float32).max
    results = np.float32([1 + 2**-22, 2**-149, INF, largest, NAN, 0, NAN, 1])
    expected = np.float64([1, 0, 1e39, INF, NAN, NAN, 0, 1 - 2**-25])
    assert maths.errors_in_ulp(results, expected).tolist() == [2, 1, 0, 1, 0, INF, INF, 0.5]


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, limits.eps, 0.5, 1 - limits.epsneg, 1, 1 + limits.eps]
    sizes += [2, 2.5, 3, 1 / limits.eps + 1, 4 / limits.eps, limits.max, INF]
    return np.array([*sizes, *(-size for size in np.array(sizes)), NAN], dtype)


def assert_same_edges(name, arguments, results, expected, bound):
    errors = maths.errors_in_ulp(results, expected)
    rounded = expected.astype(results.dtype)
    wrong = (errors > bound) | ((np.signbit(results) != np.signbit(expected)) & ~np.isnan(expected))
    wrong |= ((expected == 0) | np.isinf(expected)) & (results != rounded)
    assert not wrong.any(), f"{name}{[each[wrong] for each in arguments]} gave {results[wrong]}"


# Functions that NumPy lacks: arguments, and the limits that C99 and SciPy give there.
LIMITS = {
    "erf": [(0.0, 0.0), (-0.0, -0.0), (INF, 1), (-INF, -1), (1e30, 1)],
    "erfc": [(0, 1), (INF, 0), (-INF, 2), (1e30, 0), (-1e30, 2)],
    "erfinv": [(0.0, 0.0), (-0.0, -0.0), (1, INF), (-1, -INF), (1.5, NAN), (-INF, NAN)],
    "ndtri": [(0, -INF), (1, INF), (0.5, 0), (-0.5, NAN), (1.5, NAN), (INF, NAN), (-INF, NAN)],
    "i0e": [(0, 1), (INF, 0), (-INF, 0)],
    "i1e": [(0.0, 0.0), (-0.0, -0.0), (INF, 0.0), (-INF, -0.0)],
    "gamma, x > 0": [(0.0, INF), (INF, INF), (172, INF), (1e30, INF)],
    "gamma, x < 0": [(-0.0, -INF), (-1, NAN), (-1e30, NAN), (-INF, NAN), (-1000.5, -0.0), (-1001.5, 0.0)],
    "lgamma, x > 0": [(0, INF), (1, 0), (2, 0), (INF, INF)],
    "lgamma, x < 0": [(-0.0, INF), (-1, INF), (-2, INF), (-1e30, INF), (-INF, INF)],
    "digamma, x > 0": [(0.0, -INF), (INF, INF)],
    "digamma, x < 0": [(-0.0, INF), (-1, NAN), (-1e30, NAN), (-INF, NAN)],
}


@each_float
@each_group
@pytest.mark.alternating
@np.errstate(all="ignore")
def test_zeros_infinities_nans_and_subnormals(device, group, dtype):
    cases, arguments, expected = maths.GROUPS[group], [], []
    for case in cases:
        if case.extended is None:
            points, limits = np.array([*LIMITS[case.name], (NAN, NAN)]).T
            arguments.append((points.astype(dtype),))
            expected.append(limits)
        else:
            arity = len(maths.arguments_for(case, dtype, 10))
            arguments.append(tuple(np.array(list(itertools.product(edges(dtype), repeat=arity))).T))
            expected.append(case.extended(*(each.astype(np.longdouble) for each in arguments[-1])))
    results = run_group(device, group, arguments)
    for case, operands, ours, theirs in zip(cases, arguments, results, expected, strict=True):
        assert_same_edges(case.name, operands, ours, theirs, case.bound)


def nearest_to_quarter_turns(dtype):
    """For each exponent, the float that comes closest to a multiple of pi / 2, by continued fractions."""
    limits, found = np.finfo(dtype), []
    with maths.mp.workprec(limits.maxexp + 300):
        for exponent in range(-limits.nmant, limits.maxexp - limits.nmant):
            rest = maths.mp.frac(maths.mp.ldexp(2 / maths.mp.pi, exponent))
            earlier, mantissa = 0, 1
            while (following := int(1 / rest) * mantissa + earlier) < 2 << limits.nmant:
                earlier, mantissa, rest = mantissa, following, maths.mp.frac(1 / rest)
            found.append(math.ldexp(mantissa, exponent))
    return np.array(found, dtype)


@functools.cache
def hardest_angles(dtype):
    arguments = (nearest_to_quarter_turns(dtype),)
    return arguments, [maths.exact_values(case, arguments) for case in maths.GROUPS["angles"][:3]]


@each_float
def test_angles_that_cancel_most(device, dtype):
    cases = maths.GROUPS["angles"]
    angles, exact = hardest_angles(dtype)
    assert abs(exact[1][0]).min() < {4: 2e-9, 8: 5e-19}[dtype.itemsize]
    others = [maths.arguments_for(case, dtype, 10) for case in cases[3:]]
    results = run_group(device, "angles", [angles] * 3 + others)
    for case, ours, theirs in zip(cases, results, exact, strict=False):
        assert_within(case, angles, maths.errors_against_mpmath(case, angles, ours, theirs))


@each_float
def test_results_that_people_expect_to_be_exact(device, dtype):
    limits = np.finfo(dtype)
    twos = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    tens = np.arange(11 if dtype == np.float32 else 23)
    counts = np.arange(1, 15 if dtype == np.float32 else 24)
    factorials = [float(math.factorial(count - 1)) for count in counts]
    bases, exponents = np.array(list(itertools.product(range(-10, 11), range(8)))).T
    checks = [
        (np.exp2, [twos], np.ldexp(1.0, twos)),
        (np.log2, [np.ldexp(1.0, twos)], twos),
        (np.log10, [[float(10 ** int(ten)) for ten in tens]], tens),
        (np.cbrt, [np.arange(-200, 200) ** 3], np.arange(-200, 200)),
        (np.power, [bases, exponents], bases**exponents),
        (np.power, [np.full(twos.shape, 2), twos], np.ldexp(1.0, twos)),
        (math.gamma, [counts], factorials),
    ]
    arguments = [tuple(np.array(each, dtype) for each in operands) for _, operands, _ in checks]
    results = maths.evaluate(device, [function for function, _, _ in checks], arguments)
    for (function, _, expected), ours in zip(checks, results, strict=True):
        np.testing.assert_array_equal(ours, expected, function.__name__)
