"""The runner's public face."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from crosswave.errors import ArgumentError, ArgumentTypeError
from crosswave.llm.llama.checkpoint import Checkpoint
from crosswave.llm.llama.decoder import Decoder, Placement, Reader
from crosswave.llm.llama.generation import Generation
from crosswave.llm.llama.loading import Loader, Progress, quantisation_format
from crosswave.llm.llama.network import Constants
from crosswave.llm.llama.sampling import Sampling, greedy_token
from crosswave.llm.llama.sources import open_checkpoint
from crosswave.llm.llama.teams import Ranks, Team
from crosswave.llm.llama.tokenizer import Messages, Tokenizer, are_messages
from crosswave.runtime import Device
from crosswave.tensor.arrays import Array
from crosswave.tensor.creation import array, empty

Prompt = str | Sequence[int] | Messages


def load_model(
    source: str | os.PathLike[str],
    device: Device | str | None = None,
    *,
    quantize: str | None = None,
    progress: Progress | None = None,
    tensor_parallel: bool = False,
    comm: Any = None,
) -> "Model":
    """A Llama-family model from a Hugging Face name, a folder of safetensors, or a GGUF file.

    With `tensor_parallel`, the ranks of `comm` each load a share of it, and must all make the same calls.
    """
    if comm is not None and not tensor_parallel:
        raise ArgumentError(
            "load_model: comm names the ranks that divide a model; pass tensor_parallel=True too"
        )
    if progress is not None and not callable(progress):
        raise ArgumentTypeError(
            f"load_model: progress must be a function of the bytes done and their total, not {progress!r}"
        )
    team = Ranks(comm) if tensor_parallel else Team()
    device, quantisation = team.device(device), quantisation_format(quantize)
    return Model(open_checkpoint(source), device, team, quantisation, progress)


class Model:
    """A language model on a device. Get one from `load_model`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: Device,
        team: Team,
        quantisation: str | None,
        progress: Progress | None,
    ) -> None:
        configuration, loader = checkpoint.configuration, Loader(checkpoint, device, quantisation)
        self.device = device
        self.context = configuration.context
        """The most tokens that the model can attend to."""
        self._checkpoint, self._team = checkpoint, team
        formats = [each.format for each in checkpoint.tensors.values()]
        team.require_same("model", (configuration, formats, quantisation))
        share, rotation = loader.share(team.rank, team.size), configuration.rotation
        weights = loader.load(share, progress)
        constants = Constants(
            epsilon=configuration.epsilon,
            head_size=configuration.head_size,
            scale=rotation.amplitude**2 * configuration.head_size**-0.5,
            window=configuration.window,
            pairing=rotation.pairing,
            frequencies=array(rotation.frequencies, device=device),
            vocabulary=configuration.vocabulary,
            first_token=share.vocabulary.start,
            carries_residual=team.rank == 0,
        )
        self._placement = Placement(device, team, weights, constants)

    def __repr__(self) -> str:
        return f"<Model {self._checkpoint.name} on {self.device}>"

    @property
    def tokenizer(self) -> Tokenizer:
        return self._checkpoint.tokenizer

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int = 128,
        *,
        chat: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        ignore_end: bool = False,
    ) -> Generation:
        """Continue text or token ids, or reply to a list of messages. With `chat`, text is the user's message.

        It is greedy unless `temperature`, `top_k` or `top_p` is given. Nothing runs until the result is read.
        """
        sampling = Sampling(temperature, top_k, top_p, seed)
        if not isinstance(max_tokens, Integral) or max_tokens < 0:
            raise ArgumentError(f"max_tokens is {max_tokens!r}, but must be a whole number, 0 or more")
        tokens = prompt_tokens(self._checkpoint, prompt, chat)
        self._team.require_same("request", (tokens, max_tokens, sampling, ignore_end))
        # The last token is never read back, so it needs no place in the context.
        room = self.context - len(tokens) + 1
        limit = (int(max_tokens), "max_tokens") if max_tokens <= room else (room, "context")
        decoder = Decoder(self._placement, len(tokens) + limit[0], sampling.is_greedy)
        pick: Callable[[Any], int] = greedy_token
        if not sampling.is_greedy:
            random = np.random.default_rng(self._team.common_seed() if seed is None else seed)
            pick = partial(sampling.draw, random=random)
        stop_tokens = frozenset() if ignore_end else self._checkpoint.stop_tokens
        return Generation(tokens, decoder, pick, stop_tokens, limit, lambda: self.tokenizer)

    def logits(self, prompt: Prompt) -> Array:
        """Float32 of (tokens, vocabulary): after each token of the prompt, the scores of the next."""
        tokens, done = prompt_tokens(self._checkpoint, prompt, False), 0
        self._team.require_same("prompt", tokens)
        result = empty((len(tokens), self._checkpoint.configuration.vocabulary), np.float32, self.device)
        for chunk in Reader(self._placement, len(tokens)).logits(tokens):
            result[done : done + len(chunk)] = chunk
            done += len(chunk)
        return result


def prompt_tokens(checkpoint: Checkpoint, prompt: Any, chat: bool) -> list[int]:
    """Checked against the model, whose weights need not have been loaded."""
    tokens, configuration = _encode(checkpoint, prompt, chat), checkpoint.configuration
    if not tokens:
        raise ArgumentError("the prompt is empty, so the model has nothing to continue; give it some text")
    if len(tokens) > configuration.context:
        raise ArgumentError(
            f"the prompt has {len(tokens)} tokens, but the context of {checkpoint.name} holds "
            f"{configuration.context}; shorten it"
        )
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < configuration.vocabulary:
            raise ArgumentError(
                f"the prompt has the token {token}, but the model's are 0 to {configuration.vocabulary - 1}"
            )
    return tokens


def _encode(checkpoint: Checkpoint, prompt: Any, chat: bool) -> list[int]:
    if isinstance(prompt, str):
        if not chat:
            return checkpoint.tokenizer.encode(prompt)
        prompt = [{"role": "user", "content": prompt}]
    items = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if isinstance(items, list | tuple):
        if not chat and all(isinstance(item, Integral) for item in items):
            return [int(item) for item in items]
        if are_messages(items):
            return checkpoint.tokenizer.encode_chat(items)
    raise ArgumentTypeError(
        "a prompt is a str, a list of messages that each have a role and a content, or, without chat, "
        "a list of token ids"
    )
