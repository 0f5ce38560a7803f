"""Chooses a kernel and its schedule for a product with quantised weights. These functions run nothing."""

import math
from dataclasses import dataclass

from crosswave import dtypes
from crosswave.kernels.gemm import SEMIRINGS, Epilogue, direct, planner
from crosswave.kernels.gemm.epilogue import TileEpilogue
from crosswave.kernels.gemm.matrices import Matrix, Stride, merged
from crosswave.kernels.gemm.problem import Allocate, Product, unchanged
from crosswave.kernels.layouts import covering, power_of_two_covering
from crosswave.kernels.quantised.blocks import RUN
from crosswave.kernels.quantised.few_rows import RowSchedule, row_product
from crosswave.kernels.quantised.hopper import planner as hopper
from crosswave.kernels.quantised.hopper.tiling import FINISHED_AT_ONCE, TileSchedule
from crosswave.kernels.quantised.results import Shape, as_matrices, epilogue_argument
from crosswave.kernels.quantised.ring import RingSchedule, ring_product
from crosswave.kernels.quantised.sums import Activations, Problem, Ranking, Selection
from crosswave.kernels.quantised.tiles import DequantisedMatrix
from crosswave.kernels.quantised.weights import StoredWeights, row_alignment
from crosswave.lang import Divisor
from crosswave.launch import prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Target

MOST_FEW_TOKENS = 16
_TOKENS_AT_ONCE = 4
_MOST_RING_TOKENS = 2
_LANES_TO_FILL = 512

Schedule = RowSchedule | RingSchedule | TileSchedule


@dataclass(frozen=True)
class Linear:
    """Each member of the batch has its own matrix, unless a selection names one."""

    x: View
    """Its axes are the tokens, the batch and the depth."""
    weights: StoredWeights
    selection: Selection | None = None

    @property
    def shape(self) -> Shape:
        return self.x.shape[0], self.x.shape[1], self.weights.shape[1]

    @property
    def suits_tiles(self) -> bool:
        return self.selection is None and self.x.shape[0] > MOST_FEW_TOKENS


def _cpu_schedule(linear: Linear, tokens: int, runs: int, target: Target) -> RowSchedule:
    """A wave is a run. Whole blocks are unrolled, so that their fields lie at constant places."""
    lanes = target.wave_size
    block_runs = linear.weights.format.block_values // RUN or math.gcd(runs, 2)
    rows = min(4 if block_runs <= 2 else 1, lanes // tokens)
    return RowSchedule(tokens, rows, lanes, 1, block_runs, 16 // rows, lanes)


def _gpu_schedule(linear: Linear, tokens: int, runs: int, multiprocessors: int) -> RowSchedule:
    """A lane takes fewer rows where more would leave the chip short of lanes, and so of loads in flight."""
    format = linear.weights.format
    width = 4 if tokens > 1 or format.block_values == 32 else 8
    team = min(32, max(power_of_two_covering(covering(runs, 4) * RUN // width), 16))
    is_full = math.prod(linear.shape) // tokens * team >= 4 * _LANES_TO_FILL * multiprocessors
    # Neighbouring runs share the loads of their scales. Plain floats have none, and are best read in whole lines.
    piece = 1 if format.decode is None and is_full else math.gcd(runs, 4)
    return RowSchedule(tokens, 4 if is_full else 2, team, width, piece, 1, 128)


def choose(linear: Linear, target: Target, multiprocessors: int, may_round: bool = True) -> Schedule:
    tokens = 1 if linear.selection or linear.shape[0] == 1 else _TOKENS_AT_ONCE
    runs = covering(linear.x.shape[2], RUN)
    if target.backend == "cpu":
        return _cpu_schedule(linear, tokens, runs, target)
    schedule: Schedule | None = None
    if "async_copy" in target.features and linear.shape[0] <= (1 if linear.selection else _MOST_RING_TOKENS):
        schedule = RingSchedule.fitting(linear.weights, linear.shape[0], target)
    if schedule is None and tokens > 1:
        schedule = hopper.choose(linear.x, linear.weights, may_round, target, multiprocessors)
    return schedule or _gpu_schedule(linear, tokens, runs, multiprocessors)


def _prepare(
    linear: Linear,
    ranking: Ranking | None,
    epilogue: TileEpilogue,
    schedule: Schedule,
    target: Target,
    multiprocessors: int,
) -> tuple[Launch, ...]:
    x = Activations(linear.x, row_alignment(linear.x), linear.x.shape[2] % RUN != 0)
    problem = Problem(x, linear.weights.argument(), linear.selection, ranking, epilogue)
    counts = schedule.groups(linear.shape, multiprocessors)
    groups = linear.shape[1] * math.prod(counts)
    if isinstance(schedule, TileSchedule):
        loop, extras = hopper.kernel_and_maps(schedule, linear.x, linear.weights)
        groups *= schedule.parts
    else:
        loop, extras = ring_product if isinstance(schedule, RingSchedule) else row_product, ()
    arguments = problem, *extras, *map(Divisor.of, counts), schedule
    launches = prepare_call(loop, *arguments, target=target, groups=groups, group=schedule.threads).launches
    return tuple(launch._replace(note=f"{linear.weights.format.name}: {schedule}") for launch in launches)


def plan_linear(
    linear: Linear, epilogue: Epilogue, target: Target, multiprocessors: int, allocate: Allocate
) -> tuple[Launch, ...]:
    schedule = choose(linear, target, multiprocessors)
    is_tiled = isinstance(schedule, TileSchedule)
    if is_tiled or not linear.suits_tiles:
        finishing = epilogue_argument(epilogue, linear.shape, FINISHED_AT_ONCE if is_tiled else 1)
        return _prepare(linear, None, finishing, schedule, target, multiprocessors)
    (x,) = as_matrices((linear.x,), linear.x.shape)  # type: ignore[arg-type]
    weights = DequantisedMatrix.of(linear.weights, linear.x.dtype)
    inputs, outputs = (as_matrices(views, linear.shape) for views in (epilogue.inputs, epilogue.outputs))
    product = Product(x, weights, epilogue.function, inputs, outputs, epilogue.scalars)
    return planner.plan(product, target, multiprocessors, allocate)


def plan_best(
    linear: Linear,
    ranking: Ranking,
    epilogue: Epilogue,
    target: Target,
    multiprocessors: int,
    allocate: Allocate,
) -> tuple[Launch, ...]:
    """The epilogue gets, for each token and member of the batch, the greatest key of any row."""
    schedule = choose(linear, target, multiprocessors, may_round=False)
    tokens, batch, _ = linear.shape
    teams = schedule.groups(linear.shape, multiprocessors)[0] * schedule.teams
    keys = allocate((tokens, batch, teams), dtypes.UINT64)
    storing = epilogue_argument(Epilogue(unchanged, (), (keys,)), (tokens, batch, teams))
    first = _prepare(linear, ranking, storing, schedule, target, multiprocessors)

    rows = Matrix(keys, merged([Stride(tokens * batch, teams)]), ((), (Stride(teams, 1),)))
    shape = 1, tokens * batch, 1
    inputs, outputs = (as_matrices(views, shape) for views in (epilogue.inputs, epilogue.outputs))
    greatest = Product(
        rows, None, epilogue.function, inputs, outputs, epilogue.scalars, SEMIRINGS["max-plus"]
    )
    return *first, *direct.plan(greatest, target, multiprocessors, allocate)
