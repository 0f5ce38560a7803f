# mypy: disable-error-code="no-untyped-def"
"""Matmul and attention as an expert writes them in Triton. Each masks only what its sizes make it mask."""

import triton
import triton.language as tl


@triton.jit
def matmul(
    a,
    b,
    c,
    rows,
    columns,
    depth,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    RAGGED_DEPTH: tl.constexpr,
):
    tl.assume(rows > 0)
    tl.assume(columns > 0)
    tl.assume(depth > 0)
    # Tiles go down bands of eight, for the cache's sake.
    per_band = 8 * tl.cdiv(columns, TILE_COLUMNS)
    band, number = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(rows, TILE_ROWS) - 8 * band, 8)
    tile_row, tile_column = 8 * band + number % height, number // height
    tl.assume(tile_row >= 0)
    tl.assume(tile_column >= 0)
    i = tile_row * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    j = tile_column * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
    k = tl.arange(0, TILE_DEPTH)

    if A_TRANSPOSED:
        a_offsets, a_step = i + k[None, :] * rows, TILE_DEPTH * rows
    else:
        a_offsets, a_step = i * depth + k[None, :], TILE_DEPTH
    if B_TRANSPOSED:
        b_offsets, b_step = k[:, None] + j * depth, TILE_DEPTH
    else:
        b_offsets, b_step = k[:, None] * columns + j, TILE_DEPTH * columns

    sums = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float64 if c.dtype.element_ty == tl.float64 else tl.float32)
    for step in range(tl.cdiv(depth, TILE_DEPTH)):
        a_mask, b_mask = i < rows, j < columns
        if RAGGED_DEPTH:
            exists = k < depth - step * TILE_DEPTH
            a_mask, b_mask = a_mask & exists[None, :], b_mask & exists[:, None]
        left, right = tl.load(a + a_offsets, a_mask, 0.0), tl.load(b + b_offsets, b_mask, 0.0)
        sums = tl.dot(left, right, sums, input_precision="ieee", out_dtype=sums.dtype)
        a += a_step
        b += b_step
    tl.store(c + i * columns + j, sums.to(c.dtype.element_ty), (i < rows) & (j < columns))


@triton.jit
def _attend(state, q, k, v, start, stop, last_keys, scale, TILE_KEYS: tl.constexpr, MASKED: tl.constexpr):
    totals, peaks, sums = state
    size: tl.constexpr = q.shape[1]
    entries, columns = tl.arange(0, TILE_KEYS), tl.arange(0, size)
    k += start * size
    v += start * size
    for first in range(start, stop, TILE_KEYS):
        scores = tl.dot(q, tl.load(k + (entries[None, :] * size + columns[:, None])))
        if MASKED:
            scores = tl.where(first + entries[None, :] <= last_keys[:, None], scores, float("-inf"))
        new_peaks = tl.maximum(peaks, tl.max(scores, 1) * scale)
        weights = tl.math.exp2(scores * scale - new_peaks[:, None])
        factors = tl.math.exp2(peaks - new_peaks)
        sums = sums * factors + tl.sum(weights, 1)
        values = tl.load(v + (entries[:, None] * size + columns[None, :]))
        totals = tl.dot(weights.to(q.dtype), values, totals * factors[:, None])
        peaks = new_peaks
        k += TILE_KEYS * size
        v += TILE_KEYS * size
    return totals, peaks, sums


@triton.jit
def attention(
    q,
    k,
    v,
    out,
    queries,
    keys,
    scale,
    SIZE: tl.constexpr,
    CAUSAL: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """The arrays are (head, token, size), and whole tiles divide their tokens."""
    tl.assume(queries > 0)
    tl.assume(keys >= queries)
    first_row, head = tl.program_id(0) * TILE_ROWS, tl.program_id(1)
    rows = first_row + tl.arange(0, TILE_ROWS)
    offsets = rows[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tile = tl.load(q + head * queries * SIZE + offsets)
    k += head * keys * SIZE
    v += head * keys * SIZE

    state = (
        tl.zeros((TILE_ROWS, SIZE), tl.float32),
        tl.full((TILE_ROWS,), float("-inf"), tl.float32),
        tl.zeros((TILE_ROWS,), tl.float32),
    )
    last_keys = rows + keys - queries
    diagonal = first_row + keys - queries if CAUSAL else keys
    state = _attend(state, tile, k, v, 0, diagonal, last_keys, scale, TILE_KEYS, False)
    if CAUSAL:
        state = _attend(state, tile, k, v, diagonal, diagonal + TILE_ROWS, last_keys, scale, TILE_KEYS, True)
    totals, _, sums = state
    tl.store(out + head * queries * SIZE + offsets, (totals * (1 / sums)[:, None]).to(out.dtype.element_ty))
