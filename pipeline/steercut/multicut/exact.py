"""Prove a partition optimal with cutting planes on HiGHS: first as a linear, then an integer program."""

import time

import highspy
import numpy as np

from steercut.multicut.heuristic import search
from steercut.multicut.problem import Problem
from steercut.multicut.reductions import reduce, split
from steercut.multicut.separation import violated

GAP = 1e-7  # In units of a typical cost.


def prove(problem: Problem, start: np.ndarray, deadline: float) -> tuple[np.ndarray, float]:
    """Return a partition no worse than `start`, and a lower bound that meets it given time."""
    reduced, became = reduce(problem)
    labels = np.empty(reduced.n_nodes, np.int64)
    labels[became] = start
    labels = reduced.components(~reduced.is_cut(labels))
    gap = 0.0
    for nodes, part in split(reduced):
        found, bound = _CuttingPlanes(part, part.components(~part.is_cut(labels[nodes])), deadline).run()
        labels[nodes] = nodes[found]  # A part's own node ids serve as labels that no other has.
        gap += part.energy(found) - bound
        labels[nodes] += reduced.n_nodes
    labels = reduced.components(~reduced.is_cut(labels))[became]
    return min(labels, start, key=problem.energy), problem.energy(labels) - gap


class _CuttingPlanes:
    def __init__(self, problem: Problem, start: np.ndarray, deadline: float) -> None:
        self.problem, self.best, self.deadline = problem, start, deadline
        self.scale, self.bound = problem.cost_scale, problem.trivial_bound()
        self.columns = np.arange(len(problem.costs), dtype=np.int32)

    def run(self) -> tuple[np.ndarray, float]:
        if not self._is_finished():
            count = len(self.columns)
            self.highs = highspy.Highs()
            self.highs.silent()
            self.highs.setOptionValue("mip_rel_gap", 0.0)
            self.highs.setOptionValue("mip_abs_gap", GAP)
            self.highs.addVars(count, np.zeros(count), np.ones(count))
            self.highs.changeColsCost(count, self.columns, self.problem.costs / self.scale)
            self._solve_relaxation()
        if not self._is_finished():
            self._fix_by_reduced_costs()
            self._solve_integer_program()
        return self.best, self.problem.energy(self.best) if self._gap() <= GAP else self.bound

    def _solve_relaxation(self) -> None:
        x = (self.problem.costs < 0).astype(np.float64)
        while self._add_cuts(x) and self._optimise():
            x = self._solution()
            self.bound = self.highs.getInfo().objective_function_value * self.scale
        self._round(x)

    def _fix_by_reduced_costs(self) -> None:
        """Fix the edges whose flip alone would lift the relaxation above the best partition."""
        reduced_costs = np.array(self.highs.getSolution().col_dual)
        if self.highs.getNumRow():
            margin = self._gap() + 1e-5
            lower, upper = reduced_costs < -margin, reduced_costs <= margin
            self.highs.changeColsBounds(len(lower), self.columns, lower * 1.0, upper * 1.0)

    def _solve_integer_program(self) -> None:
        count = len(self.columns)
        self.highs.changeColsIntegrality(count, self.columns, np.ones(count, np.uint8))
        while not self._is_finished():
            self.highs.setSolution(count, self.columns, self.problem.is_cut(self.best) * 1.0)
            is_optimal = self._optimise()
            if self.highs.getInfo().valid and self.highs.getSolution().value_valid:
                self.bound = max(self.bound, self.highs.getInfo().mip_dual_bound * self.scale)
                x = self._solution().round()
                self._round(x)
            if not is_optimal or not self._add_cuts(x):
                return

    def _gap(self) -> float:
        return (self.problem.energy(self.best) - self.bound) / self.scale

    def _is_finished(self) -> bool:
        return self._gap() <= GAP or time.monotonic() >= self.deadline

    def _add_cuts(self, x: np.ndarray) -> bool:
        if self._is_finished():
            return False
        matrix, limits = violated(self.problem, x, self.deadline)
        lower = np.full(len(limits), -np.inf)
        self.highs.addRows(len(limits), lower, limits, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
        return len(limits) > 0

    def _optimise(self) -> bool:
        remaining = max(self.deadline - time.monotonic(), 0)
        self.highs.setOptionValue("time_limit", self.highs.getRunTime() + remaining)
        self.highs.run()
        return self.highs.getModelStatus() == highspy.HighsModelStatus.kOptimal

    def _solution(self) -> np.ndarray:
        return np.clip(self.highs.getSolution().col_value, 0, 1)

    def _round(self, x: np.ndarray) -> None:
        polished = search(self.problem, self.deadline, start=self.problem.components(x < 0.5))
        self.best = min(self.best, polished, key=self.problem.energy)
