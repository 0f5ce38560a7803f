"""The `crosswave` command."""

import atexit
import gc
import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from crosswave._version import __version__
from crosswave.errors import Error

__all__ = ["main"]

_COMMANDS = ("demo", "devices", "doctor", "bench", "compile", "run", "inspect", "generate")


class _Commands(TyperGroup):
    """Imports only the command that is run. All of them together take longer than compiling a kernel."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        return typer.main.get_command(_load(cmd_name))


def _load(name: str) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    importlib.import_module(f"{__name__}.{name}").register(app)
    return app


_app = typer.Typer(cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"crosswave {__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """One kernel or tensor program for AMD, NVIDIA and the CPU."""


def _skip_last_collection() -> None:
    """Python would search every object for garbage as it exits. Without that, Triton prints a list of leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    atexit.register(_skip_last_collection)
    name, *arguments = sys.argv[1:] or [""]
    try:
        if name in _COMMANDS:
            # Parsing even no options of our own would load Typer's validator.
            _load(name)(arguments, prog_name=f"crosswave {name}")
        else:
            _app(prog_name="crosswave")
    except (Error, OSError) as error:
        sys.exit(f"crosswave: {error}")
