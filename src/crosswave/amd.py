"""Built-ins for kernels that are written for AMD chips alone."""

from crosswave.lang.amd import (
    copy_to_shared,
    load_buffer,
    load_transposed,
    packed_fma,
    schedule_barrier,
    schedule_group,
    set_priority,
    wait_for,
)

__all__ = [
    "copy_to_shared",
    "load_buffer",
    "load_transposed",
    "packed_fma",
    "schedule_barrier",
    "schedule_group",
    "set_priority",
    "wait_for",
]
