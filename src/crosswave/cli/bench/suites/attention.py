"""Prefill beside PyTorch's fused attention, and decoding beside that and a copy of as many bytes."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import crosswave as cw
from crosswave import llm
from crosswave.cli import workloads
from crosswave.cli.bench.jobs import Bench, Contest, Job
from crosswave.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType

_INPUT_SETS = 2
_CHECKED_QUERIES = 48
_BACK_ENDS = {"FlashAttention": "FLASH_ATTENTION", "cuDNN": "CUDNN_ATTENTION", "sdpa": None}


class _Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    dtype: DType
    causal: bool = True

    def __str__(self) -> str:
        heads = self.heads if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        kind = "decode" if self.queries == 1 else "causal" if self.causal else "full"
        return f"{kind} {self.batch}x{heads}x{self.keys}x{self.size} {self.dtype}"

    @property
    def flops(self) -> int:
        scores = self.queries * self.keys - (self.queries * (self.queries - 1) // 2 if self.causal else 0)
        return 4 * self.batch * self.heads * scores * self.size


def jobs(bench: Bench) -> Iterator[Job]:
    def job(case: _Case, peer: str, group: str) -> Job:
        return Job(f"{case}, {peer}", partial(_contest, bench, case, peer), group=group)

    if bench.on_cpu:
        for keys in (256, 2048):
            yield job(_Case(1, 9, 3, 1, keys, 64, FLOAT32), "sdpa", "decode")
        yield job(_Case(1, 9, 3, 512, 512, 64, FLOAT32), "sdpa", "prefill")
        return
    headline = _Case(4, 32, 32, 4096, 4096, 128, BFLOAT16)
    others = [headline._replace(causal=False), headline._replace(size=64, dtype=FLOAT16)]
    if not bench.quick:
        others += [
            headline._replace(heads=16, key_heads=16, size=256),
            _Case(1, 32, 8, 1024, 1024, 128, BFLOAT16),
        ]
    # ROCm has no cuDNN, and not every chip has its FlashAttention, so there PyTorch makes its own choice.
    general = "sdpa" if bench.on_amd or not bench.torch else "FlashAttention"
    for case in (headline, *others):
        yield job(case, general, f"prefill, {general}")
    if general == "FlashAttention":
        for case in (headline, *(() if bench.quick else others)):
            yield job(case, "cuDNN", "prefill, cuDNN")
    batched = _Case(32, 32, 8, 1, 4096, 128, BFLOAT16)
    for case in (batched, batched._replace(batch=1, keys=65536), batched._replace(batch=16, dtype=FLOAT32)):
        yield job(case, "copy", "decode, copy")
    if bench.torch:
        yield job(batched, general, f"decode, {general}")


def _attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
    """The arrays are in PyTorch's order, with heads before tokens."""
    return llm.attention(q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2), causal=causal)


def _peer(torch: Any, case: _Case, name: str) -> Callable[..., Any]:
    if name == "copy":
        return lambda q, k, v: k.clone()  # Reads and writes as much as attention reads.
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention,
        is_causal=case.causal and case.queries > 1,
        enable_gqa=case.heads != case.key_heads,
    )
    if (back_end := _BACK_ENDS[name]) is None:
        return attend
    choices = importlib.import_module("torch.nn.attention")

    def on_back_end(*tensors: Any) -> Any:
        with choices.sdpa_kernel(getattr(choices.SDPBackend, back_end)):
            return attend(*tensors)

    return on_back_end


def _error(case: _Case, inputs: list[cw.Array], results: list[cw.Array]) -> float:
    """Of some queries of the last head, each by its own size."""
    q, k, v = (each[-1, -1].numpy().astype(np.float64) for each in inputs)
    checked = np.random.default_rng(0).permutation(case.queries)[:_CHECKED_QUERIES]
    scores = q[checked] @ k.T / np.sqrt(case.size)
    if case.causal:
        scores[np.arange(case.keys) > checked[:, None] + case.keys - case.queries] = -np.inf
    weights = np.exp(scores - scores.max(1, keepdims=True))
    expected = weights @ v / weights.sum(1, keepdims=True)
    found = results[0][-1, :, -1].copy().numpy()[checked]
    return float(np.max([workloads.relative_error(*rows) for rows in zip(found, expected, strict=True)]))


def _contest(bench: Bench, case: _Case, peer: str) -> Contest:
    cache = case.batch, case.key_heads, case.keys, case.size
    shapes = (case.batch, case.heads, case.queries, case.size), cache, cache
    inputs = [[bench.random(shape, case.dtype) for shape in shapes] for _ in range(_INPUT_SETS)]
    is_decoding = case.queries == 1
    return bench.jitted(
        cw.jit(partial(_attention, causal=case.causal)),
        inputs,
        partial(_error, case, inputs[0]),
        lambda torch: {peer: _peer(torch, case, peer)},
        flops=0 if is_decoding else case.flops,
        bytes_moved=sum(each.nbytes for each in inputs[0]) if is_decoding else 0,
        # The weights are rounded to the operands' type, as well as the result.
        allowed_error=2 * workloads.allowed_error(case.dtype),
        downloads=False,
    )
