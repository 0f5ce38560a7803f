"""Contracts a tree, whole or in slices, with a gradient that keeps to the same memory limit."""

import dataclasses
from collections.abc import Sequence

from crosswave import dtypes
from crosswave.graph.einsum.memory import Footprint, Limit, choose_cuts
from crosswave.graph.einsum.steps import Arithmetic, Labelled, arranged, evaluate
from crosswave.graph.einsum.sums import Body, Total, add_over_slices, gradients_of, sum_over_slices
from crosswave.graph.einsum.trees import Cuts, Tree
from crosswave.graph.gradients.rules import Gradients, Step, override_gradient
from crosswave.graph.nodes import Graph, Node


def contract_tree(
    graph: Graph, operands: Sequence[Node], arithmetic: Arithmetic, footprint: Footprint, limit: Limit | None
) -> Node:
    """The operands' axes are their legs, and the result's are the network's open legs."""
    start = len(graph.nodes)
    result = _contract(graph, footprint, limit, operands, arithmetic)
    if limit is None or limit.unit != "bytes":
        return result  # A cotangent has as many elements as its intermediate, so the same slices serve.

    def gradient(step: Step) -> Gradients:
        """It keeps every intermediate of a slice at once, so it needs finer slices."""
        types = {place: each.dtype for place, each in enumerate(step.operands) if step.wanted[place]}
        narrow = frozenset(place for place, each in types.items() if dtypes.accumulator_for(each) != each)
        larger = dataclasses.replace(footprint, for_gradient=True, narrow=narrow)
        return gradients_of(
            step.graph,
            lambda arrays: [_contract(step.graph, larger, limit, arrays, arithmetic)],
            step.operands,
            step.wanted,
            step.cotangents,
        )

    return override_gradient(graph, start, operands, [result], gradient, "einsum")[0]


def add_slices(
    graph: Graph, tree: Tree, cuts: Cuts, operands: Sequence[Node], arithmetic: Arithmetic, total: Node
) -> None:
    """As a loop that adds to `total`, even if there is only one slice, so that a caller can choose which ones run."""
    varying = tree.varying(cuts) if cuts else set(tree.order)
    shared, one_slice = _divided(graph, tree, varying, operands, arithmetic)
    sums = [Labelled(total, tree.network.open_legs)]
    add_over_slices(graph, cuts, shared, sums, one_slice, arithmetic.semiring)


def _contract(
    graph: Graph, footprint: Footprint, limit: Limit | None, operands: Sequence[Node], arithmetic: Arithmetic
) -> Node:
    tree, network, cuts = footprint.tree, footprint.tree.network, choose_cuts(footprint, limit)
    if limit is not None and limit.unit == "bytes":
        arithmetic = arithmetic._replace(spare_bytes=limit.amount - footprint.peak_bytes(cuts))
    shared, one_slice = _divided(graph, tree, tree.varying(cuts), operands, arithmetic)
    if not cuts:
        return arranged(graph, shared[0], network.open_legs)
    total = Total(network.open_legs, network.open_shape, arithmetic.last_dtype)
    return sum_over_slices(graph, cuts, shared, [total], one_slice, arithmetic.semiring)[0]


def _divided(
    graph: Graph, tree: Tree, varying: set[int], operands: Sequence[Node], arithmetic: Arithmetic
) -> tuple[list[Labelled], Body]:
    """Computes the values that all slices share. Gives those still needed, and the rest of the work for one slice."""
    network = tree.network
    shared = dict(enumerate(map(Labelled, operands, network.legs)))
    evaluate(graph, tree, shared, (value for value in tree.order if value not in varying), arithmetic)
    labels = {value: array.labels for value, array in shared.items()}

    def one_slice(graph: Graph, arrays: Sequence[Node], number: Node) -> list[Node]:
        values = dict(zip(labels, map(Labelled, arrays, labels.values()), strict=True))
        evaluate(graph, tree, values, (value for value in tree.order if value in varying), arithmetic)
        return [arranged(graph, values[tree.root], network.open_legs)]

    return list(shared.values()), one_slice
