"""`@kernel`: specialise a Python function on its arguments, compile it once, and launch it."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NamedTuple, Protocol, overload

from crosswave import codegen, lang, runtime
from crosswave.codegen.program import Program, Resources
from crosswave.errors import ArgumentError, ArgumentTypeError, Error
from crosswave.lang.grid import Grid, MissingAxisError, make_grid
from crosswave.lang.guards import is_settled
from crosswave.lang.source import remember_source
from crosswave.launch.arguments import Kind, Memory, launch_stream, record_kind, require_known
from crosswave.launch.constants import Memo
from crosswave.launch.overlap import Separation, require_separate, separations
from crosswave.launch.parameters import Flattened, Parameters
from crosswave.launch.reports import Reporter
from crosswave.launch.shortcuts import Direct, Pattern, make_shortcut
from crosswave.runtime import Device, Launch, View
from crosswave.runtime.memory import Buffer
from crosswave.runtime.transfer import real_buffer
from crosswave.targets import Target, find_target

Extent = int | tuple[int, ...] | None

_MOST_PIECES = 1 << 16
_MOST_GUESSED_AXES = 16


class Recorder(Protocol):
    """Takes the launches that are made while a program is being traced."""

    def record_launch(self, kernel: "Kernel", arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """`keywords` includes the geometry."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


class CompiledKernel:
    """One specialisation of a kernel, for one target."""

    def __init__(self, translation: "lang.Translation", target: Target) -> None:
        self._translation = translation
        self._target = target
        self._program: Program = codegen.compile_kernel(translation.kernel, target)

    def __repr__(self) -> str:
        return f"<{self._program.name} compiled for {self._target.name}>"

    @property
    def binary(self) -> bytes:
        """A linked code object for AMD, PTX text for NVIDIA, an object file for the CPU."""
        return self._program.binary

    @property
    def resources(self) -> Resources:
        return self._program.resources

    @functools.cached_property
    def assembly(self) -> str:
        return codegen.assembly(self._translation.kernel, self._target)

    @functools.cached_property
    def llvm_ir(self) -> str:
        return codegen.llvm_ir(self._translation.kernel, self._target)


class PreparedCall(NamedTuple):
    launches: tuple[Launch, ...]
    written: tuple[View, ...]
    """The arrays that the kernel may store to."""
    is_current: Callable[[], bool]
    """False once a global or a helper that was compiled in has changed."""


class _Ready(NamedTuple):
    """All that a warm launch needs beside the arguments' values."""

    is_current: Callable[[], bool]
    device: Device
    launch: Callable[..., None]
    pieces: tuple[tuple[int, tuple[int, ...]], ...]
    separate: tuple[Separation, ...]


def _pieces(grid: Grid, target: Target, program: Program) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The number of groups and the grid's parameters, for each launch that the hardware needs."""
    most = runtime.most_groups(target, program.group_size)
    if grid.group_count > most * _MOST_PIECES:
        raise ArgumentError(
            f"{program.name} was given {grid.group_count:,} groups, which would take more than "
            f"{_MOST_PIECES:,} launches on {target.name}; give each work-item a loop"
        )
    for first in range(0, grid.group_count, most):
        values = grid.values if grid.form.compact else (*grid.values, first)
        yield min(most, grid.group_count - first), values


def _is_hashable(key: tuple[Any, ...]) -> bool:
    """It is not if the geometry came as a list or an array."""
    try:
        hash(key)
    except TypeError:
        return False
    return True


class Kernel:
    """A function that runs once for each work-item, on the device of its arrays.

    Calling it queues exactly the work-items of `ndrange=`, or `groups=` whole groups of shape `group=`.
    """

    # As a slot, `__call__` belongs to each kernel, so a shortcut can take its place at no cost.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., None]

    def __init__(self, function: Callable[..., None], checked: bool | None = None) -> None:
        if not isinstance(function, FunctionType):
            raise ArgumentTypeError(f"@kernel takes a Python function, not a {type(function).__name__}")
        functools.update_wrapper(self, function)
        remember_source(function.__code__)
        self._function = function
        self._checked = checked
        self._parameters = Parameters(function)
        self._compiled: Memo[Hashable, CompiledKernel] = Memo()
        self._ready: Memo[Hashable, _Ready] = Memo()
        self._direct: Memo[Hashable, Direct] = Memo()
        self._shortcuts: Memo[Pattern, Callable[..., None]] = Memo()
        self.__call__ = self._call

    def __repr__(self) -> str:
        return f"<kernel {self._function.__name__}({', '.join(self._parameters.names)})>"

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def _call(
        self,
        /,
        *arguments: Any,
        ndrange: Extent = None,
        groups: Extent = None,
        group: Extent = None,
        stream: Any = None,
        **keywords: Any,
    ) -> None:
        self._launch(arguments, keywords, ndrange, groups, group, stream)

    def _launch(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        ndrange: Extent,
        groups: Extent,
        group: Extent,
        stream: Any,
    ) -> None:
        if (tracing := recorder.get()) is not None:
            if stream is not None:
                raise ArgumentError(f"{self._function.__name__} cannot be given a stream inside cw.jit")
            keywords.update(ndrange=ndrange, groups=groups, group=group)
            return tracing.record_launch(self, arguments, keywords)
        if stream is None:
            kinds, values, views = self._flatten(arguments, keywords)
        else:
            kinds, values, views = self._flatten_for_stream(arguments, keywords, stream)
        key = (*kinds, ndrange, groups, group)
        ready = self._ready.get(key) if _is_hashable(key) else None
        if ready is None or not ready.is_current():
            ready = self._make_ready(kinds, ndrange, groups, group, stream)
        else:
            self._take_shortcut(Pattern.of(arguments, keywords))
        _, device, launch, pieces, separate = ready
        if separate:
            require_separate(separate, views)
        stream = device.current_stream() if stream is None else runtime.as_stream(device, stream)
        for view in views:
            real_buffer(view).used_on(stream)
        if stream._graph is not None:
            # The graph keeps its buffers, but those of borrowed views own nothing.
            Buffer(device, 0, owner=(arguments, keywords)).used_on(stream)
        for group_count, grid_values in pieces:
            launch(group_count, (*values, *grid_values), stream)

    def _take_shortcut(self, pattern: Pattern) -> None:
        """Called only for a launch that has been made before, since most kernels in a test run once."""
        shortcut = self._shortcuts.get(pattern)
        if shortcut is None:
            made = make_shortcut(self._parameters, pattern, self._direct, recorder.get, self._launch)
            shortcut = self._shortcuts.keep(pattern, made or self._call)
        self.__call__ = shortcut

    def compile(
        self,
        /,
        *examples: Any,
        target: str | Target | None = None,
        ndrange: Extent = None,
        groups: Extent = None,
        group: Extent = None,
        **keywords: Any,
    ) -> CompiledKernel:
        """Compile for arguments like these, with no device. By default, for as many axes as the kernel uses."""
        kinds, _, _ = self._flatten(examples, keywords)
        chip = self._device_of(kinds, None).target if target is None else find_target(target)
        if ndrange is None and groups is None:
            if group is None:
                return self._specialise_for_fewest_axes(kinds, chip)
            ndrange = group
        return self._specialise(kinds, make_grid(chip, ndrange, groups, group), chip)

    def _flatten(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Flattened:
        try:
            return self._parameters.flatten(*arguments, **keywords)
        except (TypeError, Error):
            self._parameters.explain(arguments, keywords)
            raise

    def _flatten_for_stream(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], stream: Any
    ) -> Flattened:
        token = launch_stream.set(stream)
        try:
            return self._flatten(arguments, keywords)
        finally:
            launch_stream.reset(token)

    def _memories(self, kinds: tuple[Kind, ...]) -> list[tuple[str, Memory]]:
        """Each array among the arguments, with the name of the parameter that holds it."""
        names = [
            name for name, kind in zip(self._parameters.names, kinds, strict=True) for _ in kind.memories
        ]
        return list(zip(names, record_kind(tuple, kinds).memories, strict=True))

    def _device_of(self, kinds: tuple[Kind, ...], stream: Any) -> Device:
        memories = self._memories(kinds)
        if not memories:
            return stream.device if isinstance(stream, runtime.Stream) else runtime.device(None)
        first_name, first = memories[0]
        for name, memory in memories:
            if memory.device is not first.device:
                raise ArgumentError(
                    f"{self._function.__name__} was given {first_name!r} on {first.device} and {name!r} on "
                    f"{memory.device}; move one with cw.array(x, device=...) or x.to(...)"
                )
        if first.device is None:
            raise ArgumentError(
                f"{first_name!r} of {self._function.__name__} is a placeholder, with no values"
            )
        return first.device

    def _specialise(self, kinds: tuple[Kind, ...], grid: Grid, target: Target) -> CompiledKernel:
        # Threads that race here each build the same thing. No lock is held, so a fork cannot inherit one.
        key = (kinds, grid.form, target)
        compiled = self._compiled.get(key)
        if compiled is None or not compiled._translation.guards.hold():
            arguments = [kind.argument for kind in kinds]
            translation = lang.translate(self._function, arguments, grid.form, target, self._is_checked())
            compiled = self._compiled.keep(key, CompiledKernel(translation, target))
        return compiled

    def _is_checked(self) -> bool:
        if self._checked is not None:
            return self._checked
        setting = os.environ.get("CROSSWAVE_CHECKED", "")
        if setting not in ("", "0", "1"):
            raise ArgumentError(f"CROSSWAVE_CHECKED is {setting!r}; set it to 1 or 0")
        return setting == "1" and not is_settled(self._function.__module__)

    def _specialise_for_fewest_axes(self, kinds: tuple[Kind, ...], target: Target) -> CompiledKernel:
        ndrange: tuple[int, ...] = (1,)
        while True:
            try:
                return self._specialise(kinds, make_grid(target, ndrange, None, None), target)
            except MissingAxisError:
                if len(ndrange) == _MOST_GUESSED_AXES:
                    raise
                ndrange += (1,)

    def _make_ready(
        self, kinds: tuple[Kind, ...], ndrange: Extent, groups: Extent, group: Extent, stream: Any
    ) -> _Ready:
        device = self._device_of(kinds, stream)
        geometry = ndrange, groups, group
        grid = make_grid(device.target, *geometry)
        compiled = self._specialise(kinds, grid, device.target)
        memories = self._memories(kinds)
        for name, memory in memories:
            if memory.readonly and memory.position in compiled._translation.written:
                raise ArgumentError(
                    f"{self._function.__name__} writes to {name!r}, which is read-only; pass a writable copy"
                )
        loaded = runtime.load(compiled._program, device)
        launch: Callable[..., None] = loaded.launch
        if logs := compiled._translation.logs:
            launch = Reporter(self._function.__name__, logs).around(launch)
        pieces = tuple(_pieces(grid, device.target, compiled._program))
        separate = separations(self._function.__name__, memories, compiled._translation)
        ready = _Ready(compiled._translation.guards.hold, device, launch, pieces, separate)
        key = (*kinds, *geometry)
        # With no arrays, the same arguments may mean another device next time.
        if memories and _is_hashable(key):
            self._ready.keep(key, ready)
            self._direct.pop(key, None)
            if len(pieces) == 1 and not logs:
                is_current = compiled._translation.guards.quickly_hold
                self._direct.keep(key, Direct(kinds, loaded, device, *pieces[0], is_current, separate))
        return ready


@overload
def kernel(function: Callable[..., None], *, checked: bool | None = None) -> Kernel: ...
@overload
def kernel(*, checked: bool | None = None) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(function: Any = ..., *, checked: bool | None = None) -> Any:
    """Make a kernel of a Python function. Nothing is compiled until it is first launched.

    In a `checked` kernel an index that is out of range raises an error. `$CROSSWAVE_CHECKED` sets the default.
    """
    return functools.partial(Kernel, checked=checked) if function is ... else Kernel(function, checked)


def prepare_call(
    kernel: Kernel,
    /,
    *arguments: Any,
    target: str | Target,
    ndrange: Extent = None,
    groups: Extent = None,
    group: Extent = None,
    **keywords: Any,
) -> PreparedCall:
    """What a call would do, as records for a plan. The arrays may be placeholders."""
    kinds, values, views = kernel._flatten(arguments, keywords)
    require_known((ndrange, groups, group), f"the geometry of {kernel._function.__name__}")
    chip = find_target(target)
    grid = make_grid(chip, ndrange, groups, group)
    compiled = kernel._specialise(kinds, grid, chip)
    program, translation = compiled._program, compiled._translation
    require_separate(separations(kernel._function.__name__, kernel._memories(kinds), translation), views)
    reporter = Reporter(kernel._function.__name__, translation.logs) if translation.logs else None
    launches = tuple(
        Launch(program, group_count, (*values, *grid_values), supervisor=reporter)
        for group_count, grid_values in _pieces(grid, chip, program)
    )
    memories = zip(kernel._memories(kinds), views, strict=True)
    written = tuple(view for (_, memory), view in memories if memory.position in translation.written)
    return PreparedCall(launches, written, translation.guards.hold)
