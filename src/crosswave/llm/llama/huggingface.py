"""Reads a folder in Hugging Face's layout: config.json, safetensors and tokenizer.json."""

import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crosswave.errors import FileError, MissingFileError
from crosswave.llm.llama.checkpoint import Checkpoint, StoredTensor, assign_roles
from crosswave.llm.llama.configuration import (
    ARCHITECTURES,
    Configuration,
    Rotation,
    Settings,
    require_architecture,
)
from crosswave.llm.llama.files import damaged, library, read_json, read_text
from crosswave.llm.llama.tokenizer import Tokenizer
from crosswave.llm.rotary import Yarn

INDEX = "model.safetensors.index.json"

_NAMES = {
    "embedding": "model.embed_tokens",
    "final_norm": "model.norm",
    "head": "lm_head",
    "attention_norm": "model.layers.{}.input_layernorm",
    "query": "model.layers.{}.self_attn.q_proj",
    "key": "model.layers.{}.self_attn.k_proj",
    "value": "model.layers.{}.self_attn.v_proj",
    "query_norm": "model.layers.{}.self_attn.q_norm",
    "key_norm": "model.layers.{}.self_attn.k_norm",
    "output": "model.layers.{}.self_attn.o_proj",
    "feed_forward_norm": "model.layers.{}.post_attention_layernorm",
    "gate": "model.layers.{}.mlp.gate_proj",
    "up": "model.layers.{}.mlp.up_proj",
    "down": "model.layers.{}.mlp.down_proj",
}
_EMBEDDING, _HEAD = (f"{_NAMES[role]}.weight" for role in ("embedding", "head"))
_LENGTH_BYTES = 8


def open_folder(folder: Path, name: str) -> Checkpoint:
    if not (folder / "config.json").exists() and (others := sorted(folder.glob("*.gguf"))):
        raise MissingFileError(f"{name} has no config.json; name one of its GGUF files, such as {others[0]}")
    settings = read_settings(folder / "config.json", name)
    configuration = read_configuration(settings)
    tensors: dict[str, StoredTensor] = {}
    for path in _shards(folder):
        tensors |= _list_tensors(path)
    if configuration.ties_embedding and _EMBEDDING not in tensors and _HEAD in tensors:
        # Of two tensors that are one, safetensors saves whichever name sorts first.
        tensors[_EMBEDDING] = tensors.pop(_HEAD)
    roles = assign_roles(tensors, _NAMES, configuration, name)
    return Checkpoint(name, configuration, roles, partial(_read_tokenizer, folder), _stop_tokens(folder))


def read_settings(path: Path, name: str) -> Settings:
    return Settings(read_json(path), f"{name}'s {path.name}")


def read_configuration(settings: Settings) -> Configuration:
    architecture = _read_architecture(settings)
    if (activation := settings.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise settings.unsupported(f"the activation {activation!r}")
    if settings.get("quantization_config"):
        raise settings.unsupported("weights that another library has quantised")
    if settings.get("use_sliding_window"):
        raise settings.unsupported("a window on only some layers")
    size, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    head_size = settings.count("head_dim", size // heads)
    has_window = architecture == "mistral" and settings.get("sliding_window")
    return Configuration(
        vocabulary=settings.count("vocab_size"),
        size=size,
        layers=settings.count("num_hidden_layers"),
        heads=heads,
        kv_heads=settings.count("num_key_value_heads", heads),
        head_size=head_size,
        width=settings.count("intermediate_size"),
        context=settings.count("max_position_embeddings", 2048),
        epsilon=settings.number("rms_norm_eps", 1e-6),
        rotation=_read_rotation(settings, head_size),
        window=settings.count("sliding_window") if has_window else 0,
        ties_embedding=bool(settings.get("tie_word_embeddings")),
        normalises_heads=architecture == "qwen3",
    )


def _read_architecture(settings: Settings) -> str:
    """A file may give the model's type, its class, or both."""
    # Early checkpoints spell it LLaMA.
    types = {f"{name}forcausallm": name for name in ARCHITECTURES}
    classes = [types.get(str(name).lower(), name) for name in _listed(settings.get("architectures", []))]
    architecture = settings.get("model_type", classes[0] if classes else None)
    for name in (architecture, *classes):
        require_architecture(name, settings.source)
    return architecture


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_rotation(settings: Settings, head_size: int) -> Rotation:
    # Version 5 of transformers gathers these in one place, and earlier versions spread them over two.
    own = settings.get("rope_scaling") or settings.get("rope_parameters", {})
    if not isinstance(own, dict):
        raise settings.unsupported(f"the rotary scaling {own!r}")
    rope = Settings({**settings.values, **own}, settings.source)
    if rope.get("partial_rotary_factor", 1) != 1:
        raise settings.unsupported("a rotary embedding on only part of each head")
    base = rope.number("rope_theta", 10000)
    rotation = Rotation.natural(head_size, base, "halves")
    match kind := rope.get("rope_type", rope.get("type", "default")):
        case "default" | "dynamic":  # They differ only past the context.
            return rotation
        case "linear":
            return rotation.slowed(rope.number("factor"))
        case "llama3":
            return _as_llama3(rotation, rope)
        case "yarn" if rope.get("mscale") or not rope.get("truncate", True):
            raise settings.unsupported("YaRN with mscale or without truncate")
        case "yarn":
            return _as_yarn(rotation, base, rope)
    raise settings.unsupported(f"the rotary scaling {kind!r}")


def _as_llama3(rotation: Rotation, rope: Settings) -> Rotation:
    """Pairs that turn rarely in the original context are slowed in full, and those that turn often not at all."""
    turns = rope.count("original_max_position_embeddings") * rotation.frequencies / math.tau
    kept = np.interp(turns, (rope.number("low_freq_factor"), rope.number("high_freq_factor")), (0, 1))
    return rotation.slowed(1 / (kept + (1 - kept) / rope.number("factor")))


def _as_yarn(rotation: Rotation, base: float, rope: Settings) -> Rotation:
    yarn = Yarn(
        1 / rope.number("factor"),
        rope.count("original_max_position_embeddings", rope.get("max_position_embeddings")),
        beta_fast=rope.number("beta_fast", 32),
        beta_slow=rope.number("beta_slow", 1),
    )
    rotation = rotation.with_yarn(yarn, base)
    return replace(rotation, amplitude=rope.number("attention_factor", rotation.amplitude))


def _shards(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    if (folder / INDEX).exists():
        files = read_json(folder / INDEX).get("weight_map")
        if not isinstance(files, dict):
            raise damaged(folder / INDEX, "it has no weight_map")
        return sorted({folder / str(name) for name in files.values()})
    if found := sorted(folder.glob("*.safetensors")):
        return found
    raise MissingFileError(f"{folder} has no .safetensors file; convert the weights, or name a .gguf file")


def _list_tensors(path: Path) -> dict[str, StoredTensor]:
    """The library checks the file, but would give only copies of its tensors. The header says where they lie."""
    safetensors = library("safetensors")
    if not path.is_file():
        raise MissingFileError(f"the model in {path.parent} lacks its shard {path.name}; download it again")
    try:
        safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from None
    with path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        header = json.loads(file.read(length))
    start = _LENGTH_BYTES + length
    return {
        name: StoredTensor(name, path, start + each["data_offsets"][0], tuple(each["shape"]), each["dtype"])
        for name, each in header.items()
        # Old checkpoints store the rotary frequencies, which the settings give.
        if name != "__metadata__" and not name.endswith("rotary_emb.inv_freq")
    }


def _stop_tokens(folder: Path) -> frozenset[int]:
    for name in ("generation_config.json", "config.json"):
        tokens = read_json(folder / name, required=False).get("eos_token_id")
        if tokens is not None:
            if not all(isinstance(token, int) for token in _listed(tokens)):
                raise FileError(f"{folder / name}: eos_token_id is {tokens!r}, but must hold token ids")
            return frozenset(_listed(tokens))
    return frozenset()


def _read_tokenizer(folder: Path) -> Tokenizer:
    tokenizers, path = library("tokenizers"), folder / "tokenizer.json"
    text = read_text(path)
    try:
        core = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # The library has no class for its errors.
        raise damaged(path, error) from None
    settings = read_json(folder / "special_tokens_map.json", required=False)
    settings |= read_json(folder / "tokenizer_config.json", required=False)
    marks = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, dict | str)
    }
    return Tokenizer(core, marks, _chat_template(folder, settings))


def _chat_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {each.get("name"): each.get("template") for each in template if isinstance(each, dict)}
    return template.get("default") if isinstance(template, dict) else template
