"""Attention, and the stores that fill its caches."""

from dataclasses import dataclass
from typing import Any

from crosswave import dtypes, runtime
from crosswave.errors import ArgumentError, ArgumentTypeError
from crosswave.graph import attention as rules
from crosswave.graph.tracing import is_array
from crosswave.kernels.attention import LARGEST
from crosswave.llm.arguments import checked_count, checked_positive, extent, per_sequence, require_room
from crosswave.tensor.arrays import Array, Tracer, as_array, wrap
from crosswave.tensor.creation import empty
from crosswave.tensor.dispatch import active_trace, dispatch


@dataclass(frozen=True)
class ExtraKeys:
    """Keys that join the ordinary ones in the same softmax, and that no window hides.

    The query at position p sees the first `min(count, (p + 1) // ratio)`, or with no ratio the first `count`.
    `selected` lists rows for each query, which then sees only the visible ones among them.
    """

    keys: Any
    values: Any = None
    ratio: int = 0
    count: Any = None
    selected: Any = None


_NO_EXTRA_KEYS = ExtraKeys(None)


def attention(
    q: Any,
    k: Any,
    v: Any = None,
    *,
    causal: bool = True,
    window: int | None = 0,
    scale: float | None = None,
    sinks: Any = None,
    position: Any = None,
    length: Any = None,
    ring: bool = False,
    ring_start: Any = None,
    sequences: Any = None,
    extra: ExtraKeys | None = None,
    out_dtype: Any = None,
) -> Array:
    """`softmax(q @ k.T * scale) @ v` for arrays of (batch, tokens, heads, size), with no matrix of scores.

    Without `v`, keys double as values. `position` is that of the first query, `length` counts the live keys, and
    `sequences` says which cache is whose. Those and `ring_start` may be arrays, with a number for each sequence.
    """
    if extra is None:
        extra = _NO_EXTRA_KEYS
    elif not isinstance(extra, ExtraKeys) or extra.keys is None:
        raise ArgumentTypeError("attention: extra must be an llm.ExtraKeys that has keys")
    options = rules.AttentionOptions(
        bool(causal),
        0 if window is None else checked_count(window, "window", "attention"),
        bool(ring) or ring_start is not None,
        checked_count(extra.ratio, "ratio", "attention"),
        None if scale is None else checked_positive(scale, "scale", "attention"),
        None if out_dtype is None else dtypes.as_dtype(out_dtype),
    )
    position = per_sequence(position, "position", "attention")
    if causal and not options.is_ring:
        require_room(position, q, k, "attention")
    operands = rules.AttentionOperands(
        q,
        k,
        v,
        sinks,
        position,
        per_sequence(length, "length", "attention", most=LARGEST if options.is_ring else extent(k, -3)),
        per_sequence(ring_start, "ring_start", "attention"),
        _sequences(sequences, k, "attention"),
        extra.keys,
        extra.values,
        per_sequence(extra.count, "count", "attention", most=extent(extra.keys, -3)),
        extra.selected,
    )
    return wrap(dispatch("attention", rules.attention, operands, (options,)))


def _sequences(sequences: Any, cache: Any, operation: str) -> Any:
    return per_sequence(sequences, "sequences", operation, most=max(extent(cache, -4), 1) - 1)


def store_cache(cache: Any, rows: Any, position: Any, *, ring: bool = False, sequences: Any = None) -> None:
    """`cache[b, position[b] + t] = rows[b, t]`, cast to the cache's type. A `ring` wraps around.

    `cache` and `rows` may be tuples, such as keys and values, which are then stored by one launch.
    """
    caches, sources = (tuple(each) if isinstance(each, tuple | list) else (each,) for each in (cache, rows))
    if len(caches) != len(sources) or not caches:
        raise ArgumentError(f"store_cache: there are {len(caches)} caches for {len(sources)} arrays of rows")
    if active_trace() is None and all(map(is_array, (*caches, *sources))):
        # A plan takes its arguments for separate arrays.
        written = [runtime.as_view(each) for each in caches]
        sources = tuple(
            as_array(each).copy() if any(map(runtime.as_view(each).overlaps, written)) else each
            for each in sources
        )
    _store("store_cache", caches, sources, position, sequences, (bool(ring), None))


def store_cache_fp8(
    cache: Any,
    rows: Any,
    position: Any,
    *,
    rotary_dimensions: int = 0,
    ring: bool = False,
    sequences: Any = None,
) -> None:
    """Round `rows` in place to scaled FP8, but for their last columns, and `store_cache` them through float16."""
    rotary = checked_count(rotary_dimensions, "rotary_dimensions", "store_cache_fp8")
    if is_array(cache) and is_array(rows) and _memory(cache).overlaps(_memory(rows)):
        # One launch would overwrite rows that it has yet to round.
        staged = empty(rows.shape, dtypes.FLOAT16, as_array(rows).device)
        _store("store_cache_fp8", (staged,), (rows,), 0, None, (False, rotary))
        _store("store_cache_fp8", (cache,), (staged,), position, sequences, (bool(ring), None))
    else:
        _store("store_cache_fp8", (cache,), (rows,), position, sequences, (bool(ring), rotary))


def _memory(x: Any) -> runtime.View:
    return x.__crosswave_traced__[1].view if isinstance(x, Tracer) else runtime.as_view(x)


def _store(
    operation: str,
    caches: tuple[Any, ...],
    sources: tuple[Any, ...],
    position: Any,
    sequences: Any,
    options: tuple[bool, int | None],
) -> None:
    if position is None:
        raise ArgumentTypeError(f"{operation}: position must be an integer or an array, not None")
    position = per_sequence(position, "position", operation)
    is_ring, _ = options
    for cache, rows in zip(caches, sources, strict=True):
        if not is_ring:
            require_room(position, rows, cache, operation)
    operands = position, _sequences(sequences, caches[0], operation), *caches, *sources
    dispatch(operation, rules.store, operands, options)
