"""Find inequalities that hold for every partition but not for x, where x[edge] = 1 means cut."""

import heapq
import time
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from steercut.adjacency import Adjacency, adjacency
from steercut.multicut.problem import Problem
from steercut.parallel import chunks, compiled

TOLERANCE = 1e-5
HOP_PENALTY = 1e-9  # Of equally short paths, take one with few edges: it makes a stronger cut.
EDGES_PER_CLOCK_CHECK = 2048


class Inequalities(NamedTuple):
    """matrix @ x <= limits"""

    matrix: csr_array
    limits: np.ndarray


def violated(problem: Problem, x: np.ndarray, deadline: float) -> Inequalities:
    """For integral x, and time permitting, there are none exactly if x is a partition's."""
    found = [*_path_inequalities(problem, x, deadline), _cut_inequalities(problem, x)]
    matrices, limits = zip(*found, strict=True)
    return Inequalities(vstack(matrices, format="csr"), np.concatenate(limits))


def _path_inequalities(problem: Problem, x: np.ndarray, deadline: float) -> list[Inequalities]:
    """If an edge is cut, every local path between its ends is: x[edge] <= sum(x[path])."""
    graph = adjacency(problem.n_nodes, problem.edges[: problem.n_local])
    reachable = ~problem.is_cut(problem.components(x < 1 - TOLERANCE))
    candidates = np.flatnonzero((x > TOLERANCE) & reachable)
    found = []
    for part in chunks(len(candidates), EDGES_PER_CLOCK_CHECK):
        if time.monotonic() >= deadline:
            break
        starts, columns = _short_paths(graph, problem.edges, x, candidates[part])
        signs = np.full(len(columns), -1.0)
        signs[starts[:-1]] = 1
        matrix = csr_array((signs, columns, starts), shape=(len(starts) - 1, len(x)))
        found.append(Inequalities(matrix, np.zeros(matrix.shape[0])))
    return found


@compiled
def _short_paths(
    graph: Adjacency, edges: np.ndarray, x: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run Dijkstra's search for each candidate; list it, then its path, if that is shorter."""
    n_nodes = len(graph.starts) - 1
    distance, arrival = np.empty(n_nodes), np.empty(n_nodes, np.int64)
    seen_by = np.full(n_nodes, -1)
    starts, columns = [0], [0][:0]
    for edge in candidates:
        source, target = edges[edge]
        distance[source], seen_by[source] = 0.0, edge
        heap = [(0.0, source)]
        while heap and heap[0][1] != target:
            so_far, node = heapq.heappop(heap)
            if so_far > distance[node]:
                continue
            for i in range(graph.starts[node], graph.starts[node + 1]):
                neighbour, via = graph.neighbours[i], graph.edge_ids[i]
                length = so_far + x[via] + HOP_PENALTY
                is_new = seen_by[neighbour] != edge
                if length < x[edge] - TOLERANCE and (is_new or length < distance[neighbour]):
                    distance[neighbour], arrival[neighbour], seen_by[neighbour] = length, via, edge
                    heapq.heappush(heap, (length, neighbour))
        if heap:
            columns.append(edge)
            while target != source:
                columns.append(arrival[target])
                target = edges[arrival[target]].sum() - target
            starts.append(len(columns))
    return np.array(starts), np.array(columns)


def _cut_inequalities(problem: Problem, x: np.ndarray) -> Inequalities:
    """If a lifted pair is joined, some local edge out of any set that parts it is joined too.

    That is 1 - x[pair] <= sum(1 - x[border]). The sets tried are the segments of x, rounded.
    """
    segment = problem.components(x < 0.5)
    is_cut = problem.is_cut(segment)
    local = np.flatnonzero(is_cut[: problem.n_local]).repeat(2)
    sides = segment[problem.edges[local[::2]]].ravel()
    borders = csr_array((np.ones(len(local)), (sides, local)), shape=(problem.n_nodes, len(x)))

    pairs = problem.n_local + np.flatnonzero(is_cut[problem.n_local :])
    sides, pairs = segment[problem.edges[pairs]].ravel(), pairs.repeat(2)
    is_violated = (borders @ (1 - x))[sides] < 1 - x[pairs] - TOLERANCE
    border, pairs = borders[sides[is_violated]], pairs[is_violated]
    own = csr_array((np.ones(len(pairs)), (np.arange(len(pairs)), pairs)), shape=border.shape)
    return Inequalities(border - own, np.diff(border.indptr) - 1.0)
