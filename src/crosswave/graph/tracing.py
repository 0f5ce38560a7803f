"""Records what a Python function does to arrays, and runs the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from crosswave import dtypes, runtime
from crosswave.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from crosswave.graph import nodes
from crosswave.graph.nodes import Graph, Node, Number, Operand
from crosswave.graph.planning import PlannedGraph, own_results, plan_graph
from crosswave.graph.trees import map_leaves
from crosswave.kernels.gemm import tuning
from crosswave.launch import Kernel
from crosswave.launch.arguments import VECTOR_BYTES, bind_view
from crosswave.launch.launcher import recorder
from crosswave.runtime import Device, View

Overlaps = tuple[tuple[int, int], ...]


def is_array(value: Any) -> bool:
    return isinstance(value, View) or hasattr(type(value), "__dlpack__")


def plain_number(value: Any) -> bool | int | float | complex:
    kind: Any
    for kind in (bool, int, float, complex):
        if isinstance(value, kind):
            return kind(value)
    raise ArgumentTypeError(
        f"expected an array or a number, not a {type(value).__name__}; use cw.array first"
    )


class Trace:
    """A graph under construction. A traced array has the attribute `__crosswave_traced__`: its trace and node."""

    def __init__(self, name: str, device: Device | None = None, *, has_device: bool = True) -> None:
        self.name = name
        self.graph = Graph()
        self.device = device
        self.has_device = has_device
        """Without one, the arrays are only examples, and may be anywhere."""
        self.uses_default_device = False
        self.readonly: list[bool] = []
        """For each input."""
        self.captured: dict[View, Node] = {}
        """Arrays that were not arguments. They are the graph's last inputs."""
        self.suppliers: list[Callable[[], float]] = []
        """For the graph's last scalars."""
        self.variables: list[Node] = []
        """What the gradients in progress are taken with respect to."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        """While this lasts, operations and launches go to the graph."""
        token = recorder.set(self)
        try:
            yield
        finally:
            recorder.reset(token)

    def evaluate(self, node: Node) -> View | None:
        """The value so far, in a trace that can tell it."""
        return None

    def settle_device(self, device: Device | None = None) -> Device:
        """The program's one device. The first to be named decides it, and the default does if none was."""
        if self.device is None:
            self.uses_default_device = device is None
            self.device = runtime.device(device)
        if device not in (None, self.device) and self.has_device:
            raise ArgumentError(
                f"{self.name} has arrays on both {self.device} and {device}; "
                "move one with cw.array(x, device=...) or x.to(...)"
            )
        return self.device

    def array_argument(self, view: View) -> Node:
        self.settle_device(view.device)
        self.readonly.append(view.buffer.readonly)
        # Plans are shared by all arrays of one layout, so this promises only what the layout records.
        aligned = view.alignment >= VECTOR_BYTES
        return self.graph.input_like(view, VECTOR_BYTES if aligned else view.dtype.itemsize)

    def scalar_argument(self, value: Any) -> Operand:
        """A number that the program is given again at each run."""
        source = self.graph.scalar_input()
        if isinstance(value, np.generic):
            return self.graph.add(nodes.Scalar(source), (), (), dtypes.as_dtype(value.dtype))
        return Number(plain_number(value), source)

    def supplied_number(self, supply: Callable[[], float]) -> Operand:
        """A number that `supply` gives afresh, once for each run."""
        if not self.has_device:
            raise UnsupportedError(
                f"{self.name} steps an optimizer, whose count and rate live in Python, so it cannot be stored; "
                "write the update with array operations"
            )
        self.suppliers.append(supply)
        return self.scalar_argument(0.0)

    def operand(self, value: Any) -> Operand:
        """What a value that turned up during the trace is in the graph."""
        if isinstance(value, np.generic):
            return self.graph.add(nodes.Scalar(value), (), (), dtypes.as_dtype(value.dtype))
        return self.node(value) if is_array(value) else Number(plain_number(value))

    def node(self, array: Any) -> Node:
        traced = getattr(array, "__crosswave_traced__", None)
        if traced is not None and traced[0] is self:
            return traced[1]
        view = runtime.as_view(array)
        if view not in self.captured:
            self.captured[view] = self.array_argument(view)
        return self.captured[view]

    def record_launch(self, kernel: Kernel, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        operands = []

        def trace_array(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            operands.append(self.node(leaf))
            return operands[-1]

        call = nodes.KernelCall(kernel, *map_leaves(trace_array, (arguments, keywords)))
        self.graph.add(call, operands, (0,), dtypes.BOOL)


class Executable:
    """A finished trace, planned for its device."""

    def __init__(self, trace: Trace, results: Sequence[Node]) -> None:
        self.device = trace.settle_device()
        self._graph = trace.graph
        self._results = own_results(trace.graph, results)
        self._captured = list(trace.captured)
        self._suppliers = trace.suppliers
        with tuning.planning_for(self.device) as session:
            self.plan, self.written, self.guards = self._plan(())
        self.is_tunable = session.is_tunable
        if self.is_tunable:
            self.guards += (lambda: not tuning.is_requested.get(),)
        if any(trace.readonly[position] for position in self.written):
            raise ArgumentError(f"{trace.name} writes to an array that is read-only; pass a writable copy")
        self._run = self.plan.bind(self.device)
        self._runs_when_overlapping: dict[Overlaps, Callable[..., list[View]]] = {}

    def _plan(self, overlaps: Overlaps) -> PlannedGraph:
        return plan_graph(
            self._graph, self._results, self.device.target, self.device.multiprocessors, overlaps
        )

    def run(self, views: list[View], scalars: list[Any]) -> list[View]:
        views += self._captured
        if self._suppliers:
            scalars = [*scalars, *(supply() for supply in self._suppliers)]
        run = self._run
        if self.written and (overlaps := self._overlaps(views)):
            # A write would show through another input, so this call needs a more careful plan.
            if overlaps not in self._runs_when_overlapping:
                with tuning.planning_for(self.device):
                    self._runs_when_overlapping[overlaps] = self._plan(overlaps).plan.bind(self.device)
            run = self._runs_when_overlapping[overlaps]
        return run(self.device.current_stream(), *views, *scalars)

    def _overlaps(self, views: list[View]) -> Overlaps:
        spans = []
        for view in views:
            layout, parameters = view.binding or bind_view(view)
            low, high = layout.byte_span
            spans.append((parameters[0] + low, parameters[0] + high))
        pairs = []
        for written in self.written:
            start, end = spans[written]
            for other, (low, high) in enumerate(spans):
                if low < end and start < high and other != written:
                    pairs.append((written, other))
        return tuple(pairs)
