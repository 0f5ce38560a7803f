"""Chips and their matrix instructions, as data."""

from crosswave.targets.layout import Layout, Mode
from crosswave.targets.matrix import MatrixInstruction
from crosswave.targets.names import expand_target, find_target, module_targets, target_names
from crosswave.targets.target import Banks, Target

__all__ = [
    "Banks",
    "Layout",
    "MatrixInstruction",
    "Mode",
    "Target",
    "expand_target",
    "find_target",
    "module_targets",
    "target_names",
]
