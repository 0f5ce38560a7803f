"""What reading a model's files takes, whatever their format."""

import importlib
import json
from pathlib import Path
from typing import Any

from crosswave.errors import FileError, MissingFileError, UnsupportedError


def library(name: str) -> Any:
    """A module of the `llm` extra. Each is imported only by the step that needs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"this needs the {name.partition('.')[0]} package, which cannot be imported ({error}); "
            "run `pip install 'crosswave[llm]'`"
        ) from None


def damaged(path: Path, reason: object) -> FileError:
    return FileError(f"{path} is cut off or damaged ({reason}); download it again")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise MissingFileError(f"the model in {path.parent} has no {path.name}") from None
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise damaged(path, error) from None


def read_json(path: Path, *, required: bool = True) -> dict[str, Any]:
    if not required and not path.exists():
        return {}
    try:
        contents = json.loads(read_text(path))
    except ValueError as error:
        raise damaged(path, error) from None
    if not isinstance(contents, dict):
        raise damaged(path, "it does not hold a JSON object")
    return contents
