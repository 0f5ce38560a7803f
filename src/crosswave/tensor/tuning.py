"""`autotune`."""

from collections.abc import Iterator
from contextlib import contextmanager

from crosswave.kernels.gemm import tuning
from crosswave.tensor.dispatch import forget_tunable_plans


@contextmanager
def autotune() -> Iterator[None]:
    """Within this, each new matmul, einsum or convolution times the planner's best few schedules.

    The winner is remembered on disk for that chip, and is used from then on, here or not.
    """
    forget_tunable_plans()
    token = tuning.is_requested.set(True)
    try:
        yield
    finally:
        tuning.is_requested.reset(token)
