"""`crosswave bench`: Crosswave's time beside its peers', in one run on one device."""

from pathlib import Path
from typing import Annotated

import typer

from crosswave import runtime
from crosswave.cli.bench import suites
from crosswave.cli.bench.jobs import Bench
from crosswave.cli.bench.running import run_suites
from crosswave.cli.bench.simulator import SUITES as SIMULATED_SUITES
from crosswave.cli.bench.simulator import run_simulator_benchmarks
from crosswave.cli.options import DeviceOption

_SUITE_HELP = (
    f"One of {', '.join(suites.names())}; on a sim: device, {' or '.join(SIMULATED_SUITES)}. "
    "It may be repeated. By default, all."
)


def _command(
    suite: Annotated[list[str] | None, typer.Option(help=_SUITE_HELP)] = None,
    device: DeviceOption = None,
    only: Annotated[list[str] | None, typer.Option(help="Run only the jobs with this in their name.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Time fewer and shorter rounds.")] = False,
    output: Annotated[Path | None, typer.Option(help="Also write the figures to this JSON file.")] = None,
) -> None:
    """Time Crosswave beside the peers that are installed. On a sim: device, compare counts of machine code."""
    chosen = runtime.device(device)
    loaded = {} if chosen.simulated else {name: suites.load(name) for name in suite or suites.names()}
    if output is not None:
        output.touch()  # A bad path should fail before the work, not after it.
    if chosen.simulated:
        correct = run_simulator_benchmarks(chosen, output, suite or (), only or (), quick)
    else:
        correct = run_suites(Bench(chosen, quick), loaded, only or (), output)
    raise typer.Exit(0 if correct else 1)


def register(app: typer.Typer) -> None:
    app.command("bench")(_command)
