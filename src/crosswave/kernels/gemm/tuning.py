"""The opt-in autotuner: times the planner's best few schedules, and remembers the winner for that chip."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from crosswave.codegen import cache
from crosswave.errors import ArgumentError, OutOfMemoryError
from crosswave.kernels.gemm.problem import Allocate, Product
from crosswave.kernels.gemm.schedule import Schedule
from crosswave.kernels.gemm.trials import Trials
from crosswave.runtime import Device, Launch

_VARIABLE = "CROSSWAVE_AUTOTUNE"
_TRIED = 6
_MARGIN = 0.98
"""Another schedule must take less than this of the planner's time, or noise would decide."""

is_requested: ContextVar[bool] = ContextVar("is_requested", default=False)


def is_on() -> bool:
    setting = os.environ.get(_VARIABLE) or "0"
    if setting not in ("0", "1"):
        raise ArgumentError(f"{_VARIABLE} must be 0 or 1, not {setting!r}")
    return setting == "1" or is_requested.get()


@dataclass
class Session:
    """The planning of one program for a device."""

    device: Device
    is_tunable: bool = False
    """Whether some product was left to the planner because tuning was off."""


_session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def planning_for(device: Device) -> Iterator[Session]:
    session = Session(device)
    token = _session.set(session)
    try:
        yield session
    finally:
        _session.reset(token)


class _UntimedError(Exception):
    pass


def winner(
    product: Product, ranked: Sequence[Schedule], plan: Callable[[Schedule, Allocate], Sequence[Launch]]
) -> Schedule | None:
    """The fastest of these, which come best first by the cost model, if it has been timed or may be now."""
    session = _session.get()
    if session is None or len(ranked) == 1:
        return None
    # A simulator's times are not its chip's, and random bytes are not what a computed operand expects.
    if session.device.simulated or not all(each.is_in_memory for each in product.factors):
        return None
    device, tried = session.device, ranked[:_TRIED]

    def measure() -> bytes:
        if not is_on():
            session.is_tunable = True
            raise _UntimedError
        if device.current_stream()._capture_number():
            raise _UntimedError
        trials = Trials(product, device)
        seconds = trials.seconds([plan(each, trials.allocate) for each in tried])
        best = seconds.index(min(seconds))
        return bytes([best if seconds[best] < _MARGIN * seconds[0] else 0])

    chip = f"{device.description} {device.target.name} {device.multiprocessors}"
    choices = (f"{each} {each.occupancy}" for each in tried)
    try:
        (number,) = cache.fetch(["tuned", chip, _signature(product), *choices], measure)
    except (_UntimedError, OutOfMemoryError):
        return None
    return tried[number]


def _signature(product: Product) -> str:
    """Everything that bears on the time, but for the epilogue's arithmetic."""
    matrices = (*product.factors, *product.inputs, *product.outputs)
    layouts = [(each.view.dtype.name, each.batch, each.axes, each.limits, each.run()) for each in matrices]
    return repr((product.semiring.name, len(product.outputs), layouts))
