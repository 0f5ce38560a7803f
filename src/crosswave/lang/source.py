"""Finds the syntax tree and the signature of a Python function."""

import __future__

import ast
import inspect
import itertools
import linecache
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, TypeAlias

from crosswave.errors import CompileError

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_IMPORT_TIME = time.time()
_STATEMENT = re.compile(r"[\w@]")
_remembered: dict[str, list[str]] = {}
"""The texts that each file has had, newest first."""


def definition_of(code: CodeType) -> Definition:
    # Code objects compare equal across files.
    return _find(code, code.co_filename)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        # An annotation may name what only a type checker imports.
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=False, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=False)


def remember_source(code: CodeType) -> None:
    """Keep a file's text as it is now, since it may be edited or moved before its functions are translated."""
    text = _read(code.co_filename)
    versions = _remembered.setdefault(code.co_filename, [])
    if text and text not in versions[:1]:
        versions.insert(0, text)


@lru_cache(maxsize=4096)
def _find(code: CodeType, file: str) -> Definition:
    text = _text_of(code, file)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for part in (_outermost_definition(text, code.co_firstlineno), text):
        found = _definitions(_parsed(part), code.co_firstlineno, code.co_name)
        if candidates := [node for node in found if _parameters(node) == parameters]:
            return max(candidates, key=lambda node: _likeness(node, code))
    if _read(file):
        remedy = "Reload the module, or start Python again."
        raise CompileError(f"{file} has changed since {code.co_name}() was defined", remedy)
    remedy = "Define it in a file or a notebook cell: kernels are compiled from their source."
    raise CompileError(f"the source of {code.co_name}() is not available", remedy)


def _outermost_definition(text: str, line: int) -> str:
    """The function or class around a line, in its place, since a whole file's tree costs time and memory.

    The margin alone shows where it is. If a string or a bracket misleads that, the result does not parse.
    """
    lines = text.split("\n")
    starts = [number for number, each in enumerate(lines) if _STATEMENT.match(each)]
    first = max((number for number in starts if number < line), default=0)
    if not lines[first].startswith(("def ", "class ", "@")):
        return ""
    ends = (end for start, end in itertools.pairwise(starts) if end >= line and lines[start][0] != "@")
    return "\n" * first + "\n".join(lines[first : next(ends, None)])


def _text_of(code: CodeType, file: str) -> str:
    """The text that Python made `code` from, or nothing if that has gone."""
    present, earlier = _read(file), _remembered.get(file, [])
    if present and set(earlier) <= {present} and not _was_written_lately(file):
        # Comparing is slow, and fails for code that a notebook or an import hook compiled in its own way.
        return present
    versions = [*earlier, present]
    if typed := _typed_at_the_prompt(code):
        return typed
    if file == "<string>":
        versions += _command_line_programs()
    if any("@pytest_ar" in each.co_names for each in nested_code(code)):
        # pytest has rewritten its assertions, so no text compiles to it.
        return versions[0]
    future_flags = code.co_flags & __future__.annotations.compiler_flag
    return next((text for text in versions if code in _compiled(text, future_flags)), "")


def _read(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _was_written_lately(file: str) -> bool:
    """A notebook's cell has no time."""
    entry: Any = linecache.cache.get(file, ())
    return len(entry) > 1 and entry[1] is not None and entry[1] >= _IMPORT_TIME


def _typed_at_the_prompt(code: CodeType) -> str:
    """From 3.13, Python keeps this for its tracebacks."""
    lines_of = getattr(linecache, "_getlines_from_code", None)
    return "".join(lines_of(code)) if lines_of else ""


def _command_line_programs() -> list[str]:
    pairs = itertools.pairwise(sys.orig_argv)
    return [program for option, program in pairs if re.fullmatch("-[A-Za-z]*c", option)]


@lru_cache(maxsize=64)
def _compiled(text: str, future_flags: int) -> frozenset[CodeType]:
    try:
        return frozenset(nested_code(compile(text, "<source>", "exec", future_flags, dont_inherit=True)))
    except SyntaxError:
        return frozenset()


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Itself, and the code of every function that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


def _first_line(node: Any) -> int:
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno


def _definitions(tree: ast.AST, line: int, name: str) -> Iterator[Definition]:
    """Those that start on a line. Only the nodes that span it are searched."""
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        if hasattr(node, "lineno") and not _first_line(node) <= line <= node.end_lineno:
            continue
        is_definition = isinstance(node, ast.FunctionDef | ast.Lambda)
        if is_definition and _first_line(node) == line and getattr(node, "name", "<lambda>") == name:
            yield node
        pending += ast.iter_child_nodes(node)


def _parameters(node: Definition) -> tuple[str, ...]:
    return tuple(each.arg for each in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs))


def _likeness(node: Definition, code: CodeType) -> tuple[int, int]:
    """Tells apart lambdas on one line: the right one is the innermost that holds the most instructions."""
    if not isinstance(node, ast.Lambda):
        return 0, 0
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    inside = 0
    for line, end_line, column, end_column in code.co_positions():
        if line and end_line and column is not None and end_column is not None:
            inside += start <= (line, column) and (end_line, end_column) <= end
    return inside, node.col_offset


@lru_cache(maxsize=4096)
def assigned_names(node: ast.AST) -> tuple[str, ...]:
    """The names that a loop or a function binds, leaving out those of the scopes inside it."""
    names: dict[str, None] = {}
    pending = list(ast.iter_child_nodes(node))
    while pending:
        child = pending.pop()
        if isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            names[child.id] = None
        elif isinstance(child, ast.FunctionDef):
            names[child.name] = None
        elif not isinstance(child, ast.Lambda | ast.GeneratorExp):
            pending += ast.iter_child_nodes(child)
    return tuple(names)
