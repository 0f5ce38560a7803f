"""Finds a model: a GGUF file, a folder, or a name on the Hugging Face hub."""

import os
import re
from pathlib import Path
from typing import Any

from crosswave.errors import ArgumentTypeError, Error, FileError, MissingFileError
from crosswave.llm.llama import gguf_file, huggingface
from crosswave.llm.llama.checkpoint import Checkpoint
from crosswave.llm.llama.files import library

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*(?<!\.gguf))(/(?P<file>.+\.gguf))?")
_HUB_FILES = (
    "config.json",
    "generation_config.json",
    "model*.safetensors",
    huggingface.INDEX,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


def open_checkpoint(source: Any) -> Checkpoint:
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(f"a model is given by its name or path, not by a {type(source).__name__}")
    name, path = str(source), Path(os.path.expanduser(source))
    if not name or not os.path.exists(path):
        match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
        if match is None:
            raise MissingFileError(
                f"there is no model {name!r}; give a folder, a GGUF file, or a Hugging Face name as owner/name"
            )
        path = _download(name, match["repository"], match["file"])
    return huggingface.open_folder(path, name) if path.is_dir() else gguf_file.open_file(path, name)


def _download(name: str, repository: str, file: str | None) -> Path:
    """The hub's client shows its progress, and serves from its cache when it is offline."""
    hub = library("huggingface_hub")
    try:
        if file is not None:
            paths = [hub.hf_hub_download(repository, part) for part in (file, *gguf_file.later_parts(file))]
            return Path(paths[0])
        # A model that cannot run is refused before its weights are fetched.
        settings = huggingface.read_settings(Path(hub.hf_hub_download(repository, "config.json")), name)
        huggingface.read_configuration(settings)
        return Path(hub.snapshot_download(repository, allow_patterns=list(_HUB_FILES)))
    except Error:
        raise
    except Exception as error:  # Those of the client and of its HTTP library have no other base in common.
        reason = " ".join(str(error).split())
        raise FileError(
            f"{name} is not a path here, and cannot be fetched from Hugging Face: {reason}"
        ) from error
