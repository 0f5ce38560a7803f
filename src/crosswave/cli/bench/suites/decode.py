"""A language model's time for each token, beside llama.cpp's on the CPU.

The models have real shapes and random Q8_0 weights, which take the same time as trained ones and no download.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crosswave import llm
from crosswave.cli.bench.jobs import Bench, Contest, Job, optional_module
from crosswave.llm.llama.files import library


class _Shape(NamedTuple):
    vocabulary: int
    size: int
    layers: int
    heads: int
    kv_heads: int
    width: int


_SMOLLM2 = _Shape(49152, 576, 30, 9, 3, 1536)
_LLAMA_1B = _Shape(128256, 2048, 16, 32, 8, 8192)
_TOKENS = 64
_EPSILON = 1e-5
_BLOCK = np.dtype([("scale", np.float16), ("values", np.int8, 32)])

# The interpreter's own memory is what it has once it has imported Crosswave.
_MEMORY_PROBE = f"""
import re, sys
import crosswave

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

before = peak()
from crosswave import llm
list(llm.load_model(sys.argv[1], "cpu").generate(sys.argv[2] or [0], {_TOKENS}).tokens())
print(peak() - before)
"""


def jobs(bench: Bench) -> Iterator[Job]:
    if bench.device.simulated:
        return
    if optional_module("gguf") is None:
        print("decode: left out, since it needs `pip install 'crosswave[llm]'`", file=sys.stderr)
        return
    shapes = {"SmolLM2-135M": _SMOLLM2} | ({} if bench.quick or bench.on_cpu else {"Llama-3.2-1B": _LLAMA_1B})
    for name, shape in shapes.items():
        yield Job(f"{name} Q8_0", partial(_contest, bench, shape))


def _contest(bench: Bench, shape: _Shape) -> Contest:
    folder = Path(tempfile.mkdtemp())
    path, tensors = folder / "model.gguf", _random_tensors(shape)
    _write(path, shape, tensors)
    model = llm.load_model(path, bench.device)
    weakref.finalize(model, shutil.rmtree, folder)
    expected = _first_logits(shape, tensors)
    error = np.abs(model.logits([0]).numpy()[0] - expected).max() / np.abs(expected).max()

    peers, notes = {}, dict[str, str | float]()
    if bench.on_cpu:
        notes["threads"] = threads = bench.device.multiprocessors
        if program := shutil.which("llama-bench"):
            peers["llama.cpp"] = lambda number, stream: time_llama_cpp(program, path, threads)
        else:
            print("decode: there is no peer, since llama.cpp's llama-bench is not on PATH", file=sys.stderr)
        if sys.platform == "linux":
            notes["memory / file"] = round(memory_ratio(path), 2)
    return Contest(
        lambda number, stream: time_tokens(model),
        peers,
        error,
        1e-4,
        bytes_moved=path.stat().st_size,
        clock="own",
        notes=notes,
    )


def time_tokens(model: llm.Model) -> float:
    """Seconds for each token."""
    generation = model.generate([0], _TOKENS + 1, ignore_end=True)
    steps = len(list(generation.tokens())) - 1
    return generation.decode_seconds / steps


def memory_ratio(path: Path, prompt: str = "") -> float:
    """What running the model adds to a new process's peak memory, over the size of its file."""
    return int(_output(sys.executable, "-c", _MEMORY_PROBE, path, prompt)) / path.stat().st_size


def time_llama_cpp(program: str, path: Path, threads: int) -> float:
    """Seconds for each token."""
    options = {"-m": path, "-t": threads, "-ngl": 0, "-p": 0, "-n": _TOKENS, "-r": 1, "-o": "json"}
    (result,) = json.loads(_output(program, *(word for option in options.items() for word in option)))
    return 1 / result["avg_ts"]


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def _random_tensors(shape: _Shape) -> dict[str, np.ndarray]:
    """Every layer has the same numbers, though in bytes of its own."""
    random = np.random.default_rng(0)

    def matrix(rows: int, depth: int) -> np.ndarray:
        blocks = np.frombuffer(bytearray(random.bytes(rows * depth // 32 * _BLOCK.itemsize)), _BLOCK)
        blocks["scale"] = depth**-0.5 / 128
        return blocks.view(np.uint8).reshape(rows, -1)

    size, keys = shape.size, shape.size // shape.heads * shape.kv_heads
    return {
        "token_embd": matrix(shape.vocabulary, size),
        **{name: np.ones(size, np.float32) for name in ("output_norm", "attn_norm", "ffn_norm")},
        **{name: matrix(size, size) for name in ("attn_q", "attn_output")},
        **{name: matrix(keys, size) for name in ("attn_k", "attn_v")},
        **{name: matrix(shape.width, size) for name in ("ffn_gate", "ffn_up")},
        "ffn_down": matrix(size, shape.width),
    }


def _write(path: Path, shape: _Shape, tensors: dict[str, np.ndarray]) -> None:
    gguf = library("gguf")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.size)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_feed_forward_length(shape.width)
    writer.add_layer_norm_rms_eps(_EPSILON)
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else None
        is_layers = name.startswith(("attn", "ffn"))
        for prefix in [f"blk.{layer}." for layer in range(shape.layers)] if is_layers else [""]:
            writer.add_tensor(f"{prefix}{name}.weight", tensor, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _first_logits(shape: _Shape, tensors: dict[str, np.ndarray]) -> np.ndarray:
    """After token 0, by NumPy. A first token attends only to itself."""
    matrices = {}
    for name, tensor in tensors.items():
        if tensor.ndim == 2:
            blocks = tensor.view(_BLOCK)
            values = blocks["values"] * blocks["scale"][..., None].astype(np.float32)
            matrices[name] = values.reshape(len(tensor), -1)

    def normalised(x: np.ndarray) -> np.ndarray:
        return x / np.sqrt(np.mean(x * x) + _EPSILON)

    x = matrices["token_embd"][0]
    for _ in range(shape.layers):
        values = (matrices["attn_v"] @ normalised(x)).reshape(shape.kv_heads, -1)
        x = x + matrices["attn_output"] @ values.repeat(shape.heads // shape.kv_heads, axis=0).ravel()
        gate, up = (matrices[name] @ normalised(x) for name in ("ffn_gate", "ffn_up"))
        x = x + matrices["ffn_down"] @ (gate / (1 + np.exp(-gate)) * up)
    return matrices["token_embd"] @ normalised(x)
