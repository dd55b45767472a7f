"""Greedy contraction and Kernighan-Lin, from bioimage-cpp."""

import math
import time
from typing import Any

import numpy as np
from bioimage_cpp.graph import UndirectedGraph, lifted_multicut, multicut

from steercut.multicut.problem import Problem

SWEEPS = 100  # The default of bioimage-cpp and of nifty.


def coarsened(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give each group of nodes the label of one of its members."""
    coarse = np.empty(groups.max(initial=-1) + 1, np.int64)
    coarse[groups] = labels
    return coarse


def improve(
    problem: Problem, start: np.ndarray | None, deadline: float = math.inf, sweeps: int = SWEEPS
) -> np.ndarray:
    """Run Kernighan-Lin from `start`, or from greedy contraction."""
    if problem.n_local == 0:
        return np.arange(problem.n_nodes)
    objective, greedy, kernighan_lin = _solvers(problem, start)
    labels = greedy().optimize(objective) if start is None else start
    # The library takes no time limit, so under one it runs a sweep at a time.
    for count in [sweeps] if sweeps and deadline == math.inf else [1] * sweeps:
        if time.monotonic() >= deadline:
            break
        before = problem.energy(labels)
        labels = kernighan_lin(number_of_outer_iterations=count).optimize(objective)
        if problem.energy(labels) >= before:
            break
    return problem.components(~problem.is_cut(labels))


def _solvers(problem: Problem, start: np.ndarray | None) -> tuple[Any, Any, Any]:
    edges, lifted_edges = np.split(problem.edges.astype(np.uint64), [problem.n_local])
    costs, lifted_costs = np.split(problem.costs / problem.cost_scale, [problem.n_local])
    graph = UndirectedGraph.from_edges(problem.n_nodes, edges)
    if not problem.is_lifted:
        objective = multicut.MulticutObjective(graph, costs, start)
        return objective, multicut.GreedyAdditiveMulticut, multicut.KernighanLinMulticut
    objective = lifted_multicut.LiftedMulticutObjective(
        graph, costs, lifted_uvs=lifted_edges, lifted_costs=lifted_costs, initial_labels=start
    )
    return objective, lifted_multicut.LiftedGreedyAdditiveMulticut, lifted_multicut.LiftedKernighanLinMulticut
