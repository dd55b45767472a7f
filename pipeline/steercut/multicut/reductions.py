"""Shrink a problem in ways that keep at least one optimum."""

from collections.abc import Iterator

import numpy as np

from steercut.multicut.problem import Problem


def reduce(problem: Problem) -> tuple[Problem, np.ndarray]:
    """Return a smaller problem, and the node of it that each node became.

    Edges that it lacks are either contracted or cut for good.
    """
    became = np.arange(problem.n_nodes)
    while True:
        problem = problem.keeping(~problem.is_cut(_independent_parts(problem)))
        # Moving a node could disconnect its segment, which only the plain multicut is blind to.
        if problem.is_lifted or not (dominant := _dominant_edges(problem)).any():
            return problem, became
        merged = problem.components(dominant)
        problem, became = problem.contracted(merged), merged[became]


def _independent_parts(problem: Problem) -> np.ndarray:
    """No segment needs to span two of these: between them run only edges that do not attract.

    With lifted edges, a repulsive edge may be the bridge that an attractive pair needs.
    """
    return problem.components((problem.costs > 0) | problem.is_lifted)


def _dominant_edges(problem: Problem) -> np.ndarray:
    """Find attractive edges that outweigh all others at one of their ends.

    If such an edge were cut, moving that end across it would gain at least what it loses.
    """
    weight = np.bincount(problem.edges.ravel(), np.abs(problem.costs).repeat(2), problem.n_nodes)
    return (problem.costs > 0) & (2 * problem.costs >= weight[problem.edges].min(axis=1))


def split(problem: Problem) -> Iterator[tuple[np.ndarray, Problem]]:
    """Yield the nodes and the problem of each part of a reduced problem, smallest first."""
    part_of_edge = _independent_parts(problem)[problem.edges[:, 0]]
    order = np.argsort(part_of_edge, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(part_of_edge[order])) + 1)
    for ids in sorted(filter(len, groups), key=len):
        nodes, edges = np.unique(problem.edges[ids], return_inverse=True)
        n_local = int(np.count_nonzero(ids < problem.n_local))
        yield nodes, Problem(len(nodes), edges, problem.costs[ids], n_local)
