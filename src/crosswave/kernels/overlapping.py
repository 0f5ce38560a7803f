"""Hides the gap between short kernels, on chips that can start one before the last has ended."""

import crosswave.lang as cw
from crosswave.lang.nvidia_streaming import release_next_kernel, wait_for_previous_kernel


def start_early() -> None:
    """Every thread must call this before it touches global memory."""
    if "clusters" in cw.target().features:
        release_next_kernel()
        wait_for_previous_kernel()
