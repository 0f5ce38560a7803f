"""Convolution and its filters' gradient. These functions plan launches and run nothing."""

from crosswave.kernels.convolution.depthwise import is_depthwise, plan_depthwise
from crosswave.kernels.convolution.mapped import can_map
from crosswave.kernels.convolution.problem import Convolution, Window, with_plain_factor
from crosswave.kernels.convolution.products import (
    plan_direct,
    plan_implicit_gemm,
    plan_unfolding,
)

__all__ = [
    "Convolution",
    "Window",
    "can_map",
    "is_depthwise",
    "plan_depthwise",
    "plan_direct",
    "plan_implicit_gemm",
    "plan_unfolding",
    "with_plain_factor",
]
