"""Another compiler's kernel, ready to launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import crosswave as cw
from crosswave import objects


@dataclass(frozen=True)
class Binary:
    code_object: bytes
    grid: tuple[int, ...]
    shared_bytes: int = 0
    """Beyond what the code object itself asks for."""
    scalars: tuple[Any, ...] = ()

    @property
    def _kernel(self) -> objects.Kernel:
        [kernel] = objects.read_code_object(self.code_object).kernels.values()
        return kernel

    @property
    def spills(self) -> int:
        return self._kernel.vector_spills + self._kernel.scalar_spills

    def launch(self, arrays: Sequence[cw.Array]) -> None:
        kernel = self._kernel
        arguments = [*arrays, *self.scalars]
        # Triton adds pointers to workspaces that these kernels do not use.
        arguments += [None] * (len(kernel.explicit_arguments) - len(arguments))
        function = cw.load_code_object(self.code_object, arrays[0].device)[kernel.name]
        block = kernel.required_group or (kernel.largest_group,)
        function(*arguments, grid=self.grid, block=block, shared_bytes=self.shared_bytes)
