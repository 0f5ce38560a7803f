"""The tiles that Hopper's main loop can take, and the shared memory that each needs."""

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.kernels.gemm.matrices import Matrix
from crosswave.kernels.gemm.problem import Product
from crosswave.kernels.gemm.schedule import Schedule
from crosswave.kernels.gemm.tensor_maps import MappedOperand
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES
from crosswave.kernels.layouts import covering
from crosswave.targets import Target

WARPGROUP = 128
WARPGROUP_ROWS = 64
FLOAT8S = frozenset(each for each in dtypes.FLOAT8S if not each.name.endswith("fnuz"))
_WARPGROUP_WAVES = 4
SWIZZLE_PERIOD = 8 * BANK_ROW_BYTES
STAGING_BYTES = 32 * 1024
"""The least for all the consumers, and the most for each."""
_MOST_STAGES = 8

# For each size of element: rows, columns, warpgroups in a team, teams, and groups in a cluster.
_SHAPES = {
    2: (
        (128, 256, 2, 1, 1),
        # Many widths, so that one of them nearly fills the last round of tiles.
        *((128, columns, 2, 1, 2) for columns in range(256, 160, -16)),
        (128, 192, 2, 1, 1),
        (192, 192, 3, 1, 1),
        (192, 192, 3, 1, 2),
        (192, 128, 3, 1, 1),
        (256, 192, 2, 1, 2),
        (256, 160, 2, 1, 1),
        (256, 128, 2, 1, 1),
        (256, 64, 2, 1, 1),
        (128, 128, 1, 2, 1),
        (128, 64, 1, 2, 1),
        (64, 256, 1, 2, 1),
        (64, 128, 1, 2, 1),
        (64, 64, 1, 1, 1),
    ),
    1: (
        (128, 192, 2, 1, 1),
        (128, 160, 2, 1, 1),
        (128, 128, 2, 1, 1),
        (64, 128, 1, 2, 1),
        (64, 64, 1, 1, 1),
    ),
}


def schedules(dtype: DType, target: Target) -> list[Schedule]:
    depth = BANK_ROW_BYTES // dtype.itemsize
    found = []
    for rows, columns, warpgroups, teams, cluster in _SHAPES[dtype.itemsize]:
        room = target.shared_bytes - SWIZZLE_PERIOD - STAGING_BYTES
        stages = min(room // stage_bytes(rows, columns), _MOST_STAGES)
        waves = warpgroups * _WARPGROUP_WAVES, 1
        found.append(
            Schedule("wgmma", dtype, rows, columns, depth, waves, stages, cluster=cluster, teams=teams)
        )
    return found


def is_mapped(matrix: Matrix, product: Product) -> bool:
    """Whether the copy engine loads this operand."""
    needs_no_conversion = matrix.view.dtype == product.dtype or dtypes.is_float8(product.dtype)
    return (
        matrix.is_in_memory
        and needs_no_conversion
        and bool(matrix.mapper or MappedOperand.can_address(matrix))
    )


def in_whole_panels(columns: int) -> int:
    """A tile of 16-bit elements whose columns are contiguous is copied 64 of them at a time."""
    return covering(columns, 64) * 64


def stage_bytes(rows: int, columns: int) -> int:
    return (rows + in_whole_panels(columns)) * BANK_ROW_BYTES


def team_warpgroups(schedule: Schedule) -> int:
    return schedule.waves[0] // _WARPGROUP_WAVES
