"""Parts an offset or a condition into what the lanes agree on and what they do not.

Accesses to neighbouring rows mostly differ in the first part alone. What is found out about the second at run time
is then the same code for all of them, which LLVM merges or moves out of their loop.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce

from crosswave import ir
from crosswave.codegen.cpu.values import Values
from crosswave.codegen.llvm import Register
from crosswave.dtypes import is_integer

# Sums that use a value twice could otherwise have exponentially many terms.
_MOST_JOINS = 24


def _is_sum(operation: ir.Operation) -> bool:
    """Or it keeps the bits of an integer as they are."""
    if operation.opcode != "convert":
        return operation.opcode in ("add", "assume")
    source = operation.operands[0].dtype
    return is_integer(source) and source.itemsize == operation.result.dtype.itemsize


class Terms:
    def __init__(self, kernel: ir.Kernel, values: Values) -> None:
        self._values = values
        # A wave that waits at a barrier keeps only the values that the kernel itself uses afterwards.
        operations = () if values.frame.suspending else kernel.body.walk()
        self._definitions = {result: each for each in operations for result in each.results}

    def of_sum(self, value: ir.Value) -> tuple[Register | None, Register]:
        """A scalar and a vector whose sum, which may wrap, is an integer that is not uniform."""
        return self._parts(value, _is_sum, partial(self._values.function.binary, "add"))

    def of_conjunction(self, value: ir.Value) -> tuple[Register | None, Register]:
        """A scalar and a vector that both hold where a condition does that is not uniform."""
        return self._parts(
            value, lambda each: each.opcode == "and", partial(self._values.function.binary, "and")
        )

    def _parts(
        self,
        value: ir.Value,
        joins: Callable[[ir.Operation], bool],
        join: Callable[[Register, Register], Register],
    ) -> tuple[Register | None, Register]:
        values, is_uniform = self._values, self._values.uniformity.is_uniform
        leaves = list(self._leaves(value, joins))
        shared = [values.held(leaf)[0] for leaf in leaves if is_uniform(leaf)]
        if not shared:
            return None, values.spread(value)[0]
        own = [values.spread(leaf)[0] for leaf in leaves if not is_uniform(leaf)]
        return reduce(join, shared), reduce(join, own)

    def _leaves(self, value: ir.Value, joins: Callable[[ir.Operation], bool]) -> Iterator[ir.Value]:
        pending, room = [value], _MOST_JOINS
        while pending:
            value = pending.pop()
            operation = self._definitions.get(value)
            if room and operation and joins(operation) and not self._values.uniformity.is_uniform(value):
                pending += operation.operands
                room -= 1
            else:
                yield value
