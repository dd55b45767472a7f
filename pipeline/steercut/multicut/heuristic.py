"""The default solver: greedy contraction and Kernighan-Lin from bioimage-cpp, fused over several starts."""

import math
import time
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from bioimage_cpp.graph import UndirectedGraph, lifted_multicut, multicut

from steercut.multicut.problem import Problem
from steercut.parallel import thread_map

SWEEPS = 100  # The default of bioimage-cpp and of nifty.
# A sweep visits a segment once for each neighbour, which is slow where one segment dwarfs the rest.
EXTRA_SWEEPS = 3
EXTRA_STARTS = 7
NOISE = 1.0  # The deviation added to the logarithm of each cost.
THREADS = 2


def search(problem: Problem, deadline: float) -> np.ndarray:
    """Return connected segments, no worse than Kernighan-Lin's after greedy contraction."""
    if not problem.is_lifted:
        return improve(problem, None, deadline)

    def attempt(seed: int) -> np.ndarray | None:
        if seed == 0:
            return improve(problem, None, deadline)
        if time.monotonic() >= deadline:
            return None
        random = np.random.default_rng(seed)
        noisy = replace(problem, costs=problem.costs * random.lognormal(0, NOISE, len(problem.costs)))
        start = improve(noisy, None, deadline, sweeps=0)
        # Kernighan-Lin visits segments in the order of their labels, and its result depends on that.
        return improve(problem, random.permutation(start.max() + 1)[start], deadline, EXTRA_SWEEPS)

    attempts = [a for a in thread_map(attempt, range(1 + EXTRA_STARTS), THREADS) if a is not None]
    best = reduce(partial(_better_in_each_region, problem), attempts)
    if time.monotonic() >= deadline:
        return best
    # Where all agree, nodes move as one: that escapes optima which single moves cannot.
    common = problem.components(~np.any([problem.is_cut(labels) for labels in attempts], axis=0))
    fused = improve(problem.contracted(common), coarsened(best, common), deadline, EXTRA_SWEEPS)[common]
    return min(best, fused, key=problem.energy)


def _better_in_each_region(problem: Problem, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Regions that both partitions cut off from the rest can follow either, independently."""
    first_cuts, second_cuts = problem.is_cut(first), problem.is_cut(second)
    region = problem.components(~(first_cuts & second_cuts))[problem.edges[:, 0]]
    gain = np.bincount(region, problem.costs * first_cuts - problem.costs * second_cuts)
    return problem.components(~np.where(gain[region] > 0, second_cuts, first_cuts))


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
