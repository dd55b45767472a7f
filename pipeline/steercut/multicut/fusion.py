"""The default solver: several quick partitions, and the best one that keeps what all of them join."""

import math
import time
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from steercut.multicut.exact import prove
from steercut.multicut.heuristic import coarsened, improve
from steercut.multicut.problem import Problem
from steercut.parallel import thread_map

EXTRA_STARTS = 7
NOISE = 1.0  # The deviation added to the logarithm of each cost.
THREADS = 2


def search(problem: Problem, deadline: float = math.inf) -> np.ndarray:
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
        return improve(noisy, None, deadline, sweeps=0)

    attempts = [a for a in thread_map(attempt, range(1 + EXTRA_STARTS), THREADS) if a is not None]
    best = reduce(partial(_better_in_each_region, problem), attempts)
    if time.monotonic() >= deadline:
        return best
    # Near ties tip large neurons at the slightest change, unless the optimum is found. Where all
    # attempts agree it is not in doubt, and what is left is small enough for the relaxation.
    common = problem.components(~np.any([problem.is_cut(labels) for labels in attempts], axis=0))
    doubtful = problem.contracted(common)
    fused, _ = prove(doubtful, improve(doubtful, coarsened(best, common), deadline), deadline, is_quick=True)
    return min(best, fused[common], key=problem.energy)


def _better_in_each_region(problem: Problem, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Regions that both partitions cut off from the rest can follow either, independently."""
    first_cuts, second_cuts = problem.is_cut(first), problem.is_cut(second)
    region = problem.components(~(first_cuts & second_cuts))[problem.edges[:, 0]]
    gain = np.bincount(region, problem.costs * first_cuts - problem.costs * second_cuts)
    return problem.components(~np.where(gain[region] > 0, second_cuts, first_cuts))
