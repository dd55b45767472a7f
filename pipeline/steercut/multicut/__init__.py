"""Partition a graph so that the costs of the cut edges sum to a minimum. Positive costs attract."""

import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from steercut.errors import InputError
from steercut.multicut.exact import prove
from steercut.multicut.fusion import search
from steercut.multicut.problem import Problem

__all__ = ["Problem", "Solution", "search", "solve"]


@dataclass(frozen=True, kw_only=True)
class Solution:
    """Node labels from 0, the sum of their cut costs, and a bound that no partition goes below."""

    labels: np.ndarray
    energy: float
    lower_bound: float


def solve(
    edges: ArrayLike,
    costs: ArrayLike,
    lifted_edges: ArrayLike | None = None,
    lifted_costs: ArrayLike | None = None,
    *,
    n_nodes: int | None = None,
    exact: bool = False,
    time_limit: float | None = None,
) -> Solution:
    """Solve the multicut, or the lifted multicut, on edges of shape (count, 2).

    Every segment is connected through `edges`; lifted edges only add to the energy. The costs of
    repeated edges add up. `exact` goes on until `lower_bound` meets `energy`, or until
    `time_limit` seconds have passed.
    """
    if time_limit is not None and not time_limit >= 0:
        raise InputError(f"time_limit is {time_limit}. Give a number of seconds, or None.")
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    problem = Problem.checked(edges, costs, lifted_edges, lifted_costs, n_nodes)
    labels, bound = search(problem, deadline), problem.trivial_bound()
    if exact:
        labels, bound = prove(problem, labels, deadline)
    energy = problem.energy(labels)
    return Solution(labels=labels, energy=energy, lower_bound=min(bound, energy))
