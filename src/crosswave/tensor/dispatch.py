"""Sends an operation to the trace in progress, or runs it now as a program of its own."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from crosswave import runtime
from crosswave.errors import ArgumentTypeError
from crosswave.graph.nodes import Node
from crosswave.graph.tracing import Executable, Trace, is_array, plain_number
from crosswave.launch.arguments import bind_view
from crosswave.launch.constants import Memo
from crosswave.launch.launcher import recorder
from crosswave.runtime import Device, View

Rule = Callable[..., Node | None]
"""Takes a graph, the operands and the options, and adds the operation to the graph."""

_executables: Memo[Hashable, Executable] = Memo()


def active_trace() -> Trace | None:
    trace = recorder.get()
    return trace if isinstance(trace, Trace) else None


def forget_tunable_plans() -> None:
    for key, executable in list(_executables.items()):
        if executable.is_tunable:
            _executables.pop(key, None)


def dispatch(
    name: str,
    rule: Rule,
    operands: tuple[Any, ...],
    options: tuple[Any, ...] = (),
    device: Device | None = None,
) -> Any:
    """The result's view, its node under a trace, or None. Operands are arrays, numbers or None."""
    trace: Any = recorder.get()
    if trace is not None:
        traced = [None if operand is None else trace.operand(operand) for operand in operands]
        return rule(trace.graph, *traced, *options)

    views: list[View] = []
    scalars: list[Any] = []
    kinds: list[Hashable] = []
    for operand in operands:
        view = getattr(operand, "__crosswave_view__", None)
        if view is None:
            if operand is None:
                kinds.append(None)
                continue
            if not is_array(operand):
                kinds.append(_number_kind(operand))
                scalars.append(operand)
                continue
            view = runtime.as_view(operand)
        kinds.append((view.binding or bind_view(view))[0])
        views.append(view)
    if not views:
        device = runtime.device(device)
    key = (rule, options, device, *kinds)
    try:
        executable = _executables.get(key)
    except TypeError:
        raise ArgumentTypeError(
            f"{name}: options are numbers, names, dtypes and tuples, not {options}"
        ) from None
    if executable is None:
        executable = _executables.keep(key, _build(Trace(name, device), rule, operands, options))
    results = executable.run(views, scalars)
    return results[0] if results else None


def _number_kind(number: Any) -> Hashable:
    """Numbers of one kind share a plan. An integer's kind tells which dtypes it fits."""
    kind: Any = type(number)
    if kind is float or isinstance(number, np.generic) or type(plain_number(number)) is not int:
        return kind
    return number < 0, max(number, ~number).bit_length()


def _build(trace: Trace, rule: Rule, operands: tuple[Any, ...], options: tuple[Any, ...]) -> Executable:
    def argument(operand: Any) -> Any:
        if operand is None:
            return None
        if is_array(operand):
            return trace.array_argument(runtime.as_view(operand))
        return trace.scalar_argument(operand)

    result = rule(trace.graph, *map(argument, operands), *options)
    return Executable(trace, [] if result is None else [result])
