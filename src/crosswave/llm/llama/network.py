"""The arithmetic of a Llama. Its steps are jitted one by one, so that a single trace serves every layer.

Where ranks divide the model, each step gives one term of a sum over the ranks.
"""

from dataclasses import dataclass

from crosswave.llm.attending import attention, store_cache
from crosswave.llm.formats import QuantizedArray, embedding
from crosswave.llm.layers import rms_norm, swiglu, top1
from crosswave.llm.products import linear, linear_argmax
from crosswave.llm.rotary import rope
from crosswave.tensor.arrays import Array
from crosswave.tensor.compiling import jit
from crosswave.tensor.creation import zeros
from crosswave.tensor.elementwise import isfinite, where


@dataclass(frozen=True)
class Projection:
    weights: QuantizedArray
    bias: Array | None

    def __call__(self, x: Array) -> Array:
        return linear(x, self.weights) if self.bias is None else linear(x, self.weights) + self.bias


@dataclass(frozen=True)
class Attention:
    norm: Array
    query: Projection
    key: Projection
    value: Projection
    output: Projection
    query_norm: Array | None
    key_norm: Array | None


@dataclass(frozen=True)
class FeedForward:
    norm: Array
    gate: Projection
    up: Projection
    down: Projection


@dataclass(frozen=True)
class Weights:
    embedding: QuantizedArray
    layers: tuple[tuple[Attention, FeedForward], ...]
    norm: Array
    head: QuantizedArray


@dataclass(frozen=True)
class Constants:
    epsilon: float
    head_size: int
    scale: float
    window: int
    pairing: str
    frequencies: Array
    vocabulary: int
    first_token: int
    """Of this rank's rows of the embedding and the head."""
    carries_residual: bool
    """One rank adds what the sum must hold only once."""


def _finish(x: Array, inner: Array, projection: Projection, constants: Constants) -> Array:
    return x + projection(inner) if constants.carries_residual else linear(inner, projection.weights)


@jit
def embed(tokens: Array, table: QuantizedArray, constants: Constants) -> Array:
    """Another rank's token gives zeros."""
    return embedding(table, tokens - constants.first_token if constants.first_token else tokens)


@jit
def attend(x: Array, layer: Attention, cache: Array, position: Array, constants: Constants) -> Array:
    """`cache` is (2, heads, capacity, size), so that a head's keys lie together."""
    normalised = rms_norm(x, layer.norm, constants.epsilon)

    def heads(projection: Projection) -> Array:
        return projection(normalised).reshape(len(x), -1, constants.head_size)

    def rotated(values: Array, norm: Array | None) -> Array:
        values = values if norm is None else rms_norm(values, norm, constants.epsilon)
        return rope(values, position, pairing=constants.pairing, frequencies=constants.frequencies)

    queries = rotated(heads(layer.query), layer.query_norm)
    keys, values = cache[0].transpose(1, 0, 2), cache[1].transpose(1, 0, 2)
    store_cache((keys, values), (rotated(heads(layer.key), layer.key_norm), heads(layer.value)), position)
    mixed = attention(
        queries, keys, values, position=position, scale=constants.scale, window=constants.window
    )
    return _finish(x, mixed.reshape(len(x), -1), layer.output, constants)


@jit
def feed_forward(x: Array, layer: FeedForward, constants: Constants) -> Array:
    normalised = rms_norm(x, layer.norm, constants.epsilon)
    return _finish(x, swiglu(layer.gate(normalised), layer.up(normalised)), layer.down, constants)


@jit
def score(x: Array, norm: Array, head: QuantizedArray, constants: Constants) -> Array:
    """The logits, with zeros for other ranks' tokens."""
    own = linear(rms_norm(x, norm, constants.epsilon), head)
    if head.shape[0] == constants.vocabulary:
        return own
    logits = zeros((len(x), constants.vocabulary), own.dtype, x.device)
    logits[:, constants.first_token : constants.first_token + head.shape[0]] = own
    return logits


@jit
def best_token(x: Array, norm: Array, head: QuantizedArray, constants: Constants) -> Array:
    return _unless_damaged(*linear_argmax(rms_norm(x, norm, constants.epsilon), head))


@jit
def best_of(logits: Array) -> Array:
    return _unless_damaged(*top1(logits))


def _unless_damaged(greatest: Array, token: Array) -> Array:
    return where(isfinite(greatest), token, -1)
