"""Generates a kernel's warm path, which is one function with no loops, for one way of calling it.

A shortcut only repeats what the general path has done before. It passes anything else on, errors included.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from crosswave.errors import Error
from crosswave.launch.arguments import (
    Kind,
    bind_view,
    constant_kind,
    constant_kinds,
    flatten,
    flatten_constant,
    flattener_for_annotation,
    flatteners,
    plain_number_kind,
)
from crosswave.launch.borrowing import borrower_for, numpy_shortcut
from crosswave.launch.overlap import Separation, require_separate
from crosswave.launch.parameters import Parameters
from crosswave.runtime import Device, LoadedProgram, as_stream
from crosswave.runtime.driver import HEADER_CODES
from crosswave.runtime.packing import CODES


@dataclass(frozen=True)
class Direct:
    """A call that is one launch, whose arguments `struct` can pack as they are."""

    kinds: Sequence[Kind]
    loaded: LoadedProgram
    device: Device
    group_count: int
    grid_values: tuple[int, ...]
    is_current: Callable[[], bool]
    separate: tuple[Separation, ...]

    @cached_property
    def parts(self) -> tuple[Any, ...]:
        """As `_TEMPLATE` unpacks them."""
        codes, grid = self._packing()
        usual = (
            self.is_current,
            self.device,
            self.device.current_stream,
            self.separate,
            grid,
            self.group_count,
        )
        if self.loaded.quick is None:
            return *usual, struct.Struct("=" + codes).pack, self.loaded.launch_packed, *[None] * 5
        block, header, library, call, check = self.loaded.quick
        pack = struct.Struct(HEADER_CODES + codes).pack_into
        return *usual, pack, call, block, *header(self.group_count), library, check

    def _packing(self) -> tuple[str, bytes]:
        """Codes for each number, for each array's address and `Layout.packed`, and for the grid's bytes."""
        parameters, layout = self.loaded.program.parameters, self.loaded.layout
        offsets = (*layout.offsets, layout.size)
        codes, place = "", 0
        for kind in self.kinds:
            if kind.parameter_count:
                codes += CODES[parameters[place]]
                place += kind.parameter_count
                codes += f"{offsets[place] - struct.calcsize('=' + codes)}{'s' if kind.memories else 'x'}"
        grid = struct.pack("=" + "".join(CODES[each] for each in parameters[place:]), *self.grid_values)
        return f"{codes}{len(grid)}s", grid


class Pattern(NamedTuple):
    """One way of calling a kernel: the type of each argument."""

    positional: tuple[type, ...]
    keywords: tuple[tuple[str, type], ...]

    @staticmethod
    def of(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> "Pattern":
        named = zip(keywords, map(type, keywords.values()), strict=True)
        return Pattern(tuple(map(type, arguments)), tuple(named))


_TEMPLATE = """\
def call(*arguments, ndrange=None, groups=None, group=None, stream=None, **keywords):
    try:
        ({positional}) = arguments
        {lookups}
        if {mismatch} or recording() is not None:
            raise LookupError
        {bindings}
        (
            is_current, device, current_stream, separate, grid, group_count,
            pack, launch, block, head, tail, library, check,
        ) = known[{key}ndrange, groups, group].parts
        queue = current_stream() if stream is None else as_stream(device, stream)
        if block is None:
            handles = group_count, pack({values}grid), queue._handle
        elif library.direct:
            memory, handles = block.parts
            pack(memory, 0, head, queue._handle, tail, {values}grid)
        else:
            queue = None
    except MISSES:
        queue = None
    if queue is not None and queue._graph is None and is_current():
        if separate:
            require_separate(separate, ({views}))
        {uses}
        status = launch(*handles)
        if not status:
            return
        check(status, group_count)
    general(arguments, keywords, ndrange, groups, group, stream)
"""
_MISSES = (LookupError, ValueError, TypeError, OverflowError, struct.error, Error)


def make_shortcut(
    parameters: Parameters,
    pattern: Pattern,
    known: Mapping[Any, Direct],
    recording: Callable[[], Any],
    general: Callable[..., None],
) -> Callable[..., None] | None:
    """None unless every argument is an array, a plain number or a compile-time value."""
    writer = _Writer()
    positional = [writer.given(kind) for kind in pattern.positional]
    keywords = {name: writer.given(kind) for name, kind in pattern.keywords}
    bound = parameters.signature.bind(*positional, **keywords).arguments
    for name, parameter in parameters.signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            return None
        if not writer.add(bound.get(name) or writer.default(parameter.default), parameter.annotation):
            return None
    writer.mismatches.append(f"len(keywords) != {len(keywords)}" if keywords else "keywords")
    source = _TEMPLATE.format(
        positional=_items(positional),
        lookups="; ".join(f"{local} = keywords[{name!r}]" for name, local in keywords.items()),
        mismatch=" or ".join(writer.mismatches),
        bindings="; ".join(writer.bindings),
        key=_items(writer.kinds),
        values=_items(writer.values),
        views=_items(writer.views),
        uses="; ".join(writer.uses),
    )
    scope: dict[str, Any] = writer.scope | {"known": known, "recording": recording, "general": general}
    exec(compile(source, "<kernel launch>", "exec"), scope)
    return scope["call"]


def _items(expressions: list[str]) -> str:
    return "".join(f"{each}, " for each in expressions)


class _Writer:
    """Gathers the pieces of a shortcut's source, and the objects that they name."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {
            "MISSES": _MISSES,
            "as_stream": as_stream,
            "bind_view": bind_view,
            "constant_kind": constant_kind,
            "known_constant": constant_kinds.get,
            "require_separate": require_separate,
        }
        self.types: dict[str, type] = {}
        self.mismatches: list[str] = []
        self.bindings: list[str] = []
        self.kinds: list[str] = []
        self.values: list[str] = []
        self.views: list[str] = []
        self.uses: list[str] = []

    def _name(self, value: Any) -> str:
        name = f"constant{len(self.scope)}"
        self.scope[name] = value
        return name

    def given(self, kind: type) -> str:
        local = f"argument{len(self.types)}"
        self.types[local] = kind
        self.mismatches.append(f"type({local}) is not {self._name(kind)}")
        return local

    def default(self, value: Any) -> str:
        name = self._name(value)
        self.types[name] = type(value)
        return name

    def add(self, argument: str, annotation: Any) -> bool:
        kind, annotated = self.types[argument], flattener_for_annotation(annotation)
        readonly = annotated is not flatten
        if annotated is flatten_constant or flatteners[kind] is flatten_constant:
            self.kinds.append(f"known_constant(id({argument})) or constant_kind({argument})")
        elif number := plain_number_kind(kind):
            self.kinds.append(self._name(number))
            self.values.append(argument)
        elif kind is np.ndarray:
            self.scope |= numpy_shortcut()
            self._add_view(f"(remembered(header({argument})) or remember({argument}))[0]", readonly)
        elif hasattr(kind, "__crosswave_view__"):
            self._note_use(self._add_view(f"{argument}.__crosswave_view__", readonly))
        elif hasattr(kind, "__dlpack__"):
            self._note_use(self._add_view(f"{self._name(borrower_for(kind))}({argument}, stream)", readonly))
        else:
            return False
        return True

    def _add_view(self, expression: str, readonly: bool) -> str:
        view = f"view{len(self.views)}"
        self.bindings.append(f"{view} = {expression}")
        self.bindings.append(f"layout_of_{view}, values_of_{view} = {view}.binding or bind_view({view})")
        self.kinds.append(f"layout_of_{view}.{'readonly_kind' if readonly else 'kind'}")
        self.values += [f"values_of_{view}[0]", f"layout_of_{view}.packed"]
        self.views.append(view)
        return view

    def _note_use(self, view: str) -> None:
        self.uses.append(f"{view}.buffer.stream is queue or {view}.buffer.used_on(queue)")
