"""Contractions, on the GEMM engine or the host's BLAS."""

from crosswave.graph.access import Access, common_shape
from crosswave.graph.contractions import Contract, Labels
from crosswave.graph.expressions import Apply, Body, Formula
from crosswave.graph.lowering.elementwise import epilogue_of, lower_elementwise
from crosswave.graph.lowering.planner import Planner, Rule
from crosswave.graph.nodes import Shape
from crosswave.graph.stages import Stage
from crosswave.kernels.gemm import SEMIRINGS, plan_contraction
from crosswave.kernels.gemm.blas import as_matrices
from crosswave.runtime import HostMatmul, Placeholder, View, contiguous_strides


def lower_contraction(planner: Planner, stage: Stage, body: Body, a: View, b: View, labels: Contract) -> None:
    """The operands are placed already. The stage's arrays go in step with a C-ordered `labels.output`."""
    sizes = dict(zip((*labels.left, *labels.right), (*a.shape, *b.shape), strict=True))
    result = tuple(sizes[label] for label in labels.output)
    summed = tuple(label for label in sizes if label not in labels.output)
    depth = tuple(sizes[label] for label in summed)
    # The epilogue's arrays may need some axes split.
    refined = common_shape([result, *(access.shape for access in (*stage.stores, *body.inputs))])
    assert refined is not None

    def aligned(view: View, own: Labels) -> View:
        steps = dict(zip(own, view.strides, strict=True))
        kept = view.restrided(result, tuple(steps.get(label, 0) for label in labels.output))
        strides = Access.of(kept).shaped(refined).strides + tuple(steps[label] for label in summed)
        return view.restrided(refined + depth, strides)

    a, b = aligned(a, labels.left), aligned(b, labels.right)
    semiring = SEMIRINGS[labels.semiring]
    if (
        planner.target.backend == "cpu"
        and semiring.is_ordinary
        and _on_blas(planner, stage, body, a, b, refined)
    ):
        return
    epilogue = epilogue_of(planner, stage, body, refined)
    chip = planner.target, planner.multiprocessors
    planner.add(plan_contraction(a, b, epilogue, *chip, planner.builder.empty, semiring, labels.spare_bytes))


def _on_blas(planner: Planner, stage: Stage, body: Body, a: View, b: View, shape: Shape) -> bool:
    """Gives whether BLAS can do it with the operands where they lie."""
    is_unchanged = body.formula == Formula((Apply(a.dtype.type, (0,)),), (1,))
    if is_unchanged:
        totals = planner.placed(planner.outputs(stage)[0].shaped(shape))
    else:
        totals = View(Placeholder(0), 0, shape, contiguous_strides(shape), a.dtype)
    if as_matrices(a, b, totals) is None:
        return False
    if not is_unchanged:
        totals = planner.builder.empty(shape, a.dtype)
    matrices = as_matrices(a, b, totals)
    assert matrices is not None
    planner.builder.add(HostMatmul(*(view.region for view in matrices)))
    if not is_unchanged:
        lower_elementwise(planner, stage, body, totals)
    return True


def _contract(planner: Planner, stage: Stage, body: Body) -> None:
    assert stage.head is not None
    a, b = map(planner.placed, stage.operands)
    lower_contraction(planner, stage, body, a, b, stage.head.primitive)


RULES: dict[type | None, Rule] = {Contract: _contract}
