"""Chat templates, in the dialect of Jinja that `transformers` gives them."""

import json
import re
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

from crosswave.errors import ArgumentError, Error
from crosswave.llm.llama.files import library

# Such a block marks a reply for training. Like `with`, it gives its contents, in a scope of their own.
_GENERATION_TAG = re.compile(r"({%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%})")


def render_chat(template: str, messages: Any, marks: Mapping[str, Any]) -> str:
    """Up to where the model's reply starts."""
    # A template comes with the model, so it must not be able to run any code that it likes.
    environment = library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    try:
        compiled = environment.from_string(_GENERATION_TAG.sub(r"\1with", template))
        return compiled.render(
            messages=messages, tools=None, documents=None, add_generation_prompt=True, **marks
        )
    except Error:
        raise
    except Exception as error:  # A template's expressions can raise whatever Python's can.
        raise ArgumentError(f"the model's chat template failed on these messages: {error}") from None


def _refuse(message: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses these messages: {message}")
