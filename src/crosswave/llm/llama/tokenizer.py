"""Between text and tokens: encoding, chat templates, and decoding piece by piece."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from crosswave.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from crosswave.llm.llama.templates import render_chat

Messages = Sequence[Mapping[str, Any]]

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """A model's own tokenizer. Get one from `Model.tokenizer`."""

    def __init__(self, core: Any, marks: Mapping[str, Any], template: str | None) -> None:
        core.no_truncation()
        core.no_padding()
        self._core = core
        self._marks = marks
        """The special tokens that a template may name, such as `bos_token`."""
        self._template = template

    def encode(self, text: str) -> list[int]:
        """With the token that starts a text, if the model has that added."""
        return self._encode(text, adds_start=True)

    def encode_chat(self, messages: Messages) -> list[int]:
        """Messages, each with a `role` and a `content`, in the model's template, up to where its reply starts."""
        if not self._template:
            raise UnsupportedError(
                "this model has no chat template; continue the prompt as it is typed instead"
            )
        if not are_messages(messages):
            raise ArgumentTypeError("a chat is a list of messages that each have a role and a content")
        return self._encode(render_chat(self._template, messages, self._marks), adds_start=False)

    def decode(self, tokens: Iterable[int]) -> str:
        """Special tokens are left out."""
        try:
            return self._core.decode([int(token) for token in tokens])
        except (TypeError, ValueError, OverflowError):
            raise ArgumentError("decode takes a sequence of token ids, none of them negative") from None

    def _encode(self, text: str, adds_start: bool) -> list[int]:
        if not isinstance(text, str):
            raise ArgumentTypeError(f"only a str can be encoded, not a {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the text is not valid Unicode: {error}") from None
        return self._core.encode(text, add_special_tokens=adds_start).ids

    def _stream(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that `tokens` add to the prompt, in whole characters.

        A token's text depends on what precedes it, as a word's leading space does, so each piece is decoded
        after the one before.
        """
        before, pending = list(prompt), []
        for token in tokens:
            pending.append(token)
            piece = self._added(before, pending)
            if piece and not piece.endswith(_INCOMPLETE):
                before, pending = pending, []
                yield piece
        if rest := self._added(before, pending):
            yield rest

    def _added(self, before: list[int], tokens: list[int]) -> str:
        known, text = self.decode(before), self.decode(before + tokens)
        return text[len(known) :] if text.startswith(known) else self.decode(tokens)


def are_messages(items: Any) -> bool:
    return isinstance(items, list | tuple) and all(
        isinstance(item, Mapping) and {"role", "content"} <= item.keys() for item in items
    )
