"""The peer of benchmark_postprocessing.py: the published pipeline from elf's stock calls.

It runs on elf 0.9 and, in an environment without steercut, on elf 0.7 with nifty and vigra.
Usage: python elf_peer.py REQUEST.pickle ANSWER.pickle
"""

import os
import pickle
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from elf.segmentation import features, learning, lifted_multicut, multicut, watershed
from sklearn.ensemble import RandomForestClassifier

ON_NIFTY = find_spec("nifty") is not None
THREADS = os.cpu_count()
TREES, THRESHOLD, SEED_SIGMA_PX, Z_WEIGHT = 500, 0.3, 2.0, 16


def graph_and_ids(superpixels: np.ndarray) -> tuple[Any, ...]:
    """The leading arguments of elf's feature functions: from 0.9 on, the ids follow the graph."""
    rag = features.compute_rag(superpixels, n_threads=THREADS)
    return (rag,) if ON_NIFTY else (rag, superpixels)


def edge_features(
    graph: tuple[Any, ...], superpixels: np.ndarray, raw: np.ndarray, membranes: np.ndarray, per_section: bool
) -> np.ndarray:
    """364 columns; the last is the edge's size."""
    raw = raw.astype(np.float32)
    columns = [
        features.compute_boundary_features_with_filters(
            *graph, image, apply_2d=per_section, n_threads=THREADS
        )
        for image in (raw, membranes)
    ]
    columns.append(features.compute_region_features(graph[0].uvIds(), raw, superpixels, n_threads=THREADS))
    columns.append(features.compute_boundary_mean_and_length(*graph, membranes, n_threads=THREADS))
    return np.nan_to_num(np.hstack(columns))


class Described:
    def __init__(self, raw: np.ndarray, membranes: np.ndarray, per_section: bool) -> None:
        options = {"threshold": THRESHOLD, "sigma_seeds": SEED_SIGMA_PX}
        if per_section:
            ids = watershed.stacked_watershed(membranes, n_threads=THREADS, **options)[0]
        else:
            ids = watershed.distance_transform_watershed(membranes, **options)[0]
        self.ids = ids.astype(np.uint32)
        self.graph = graph_and_ids(self.ids)
        self.features = edge_features(self.graph, self.ids, raw, membranes, per_section)
        self.is_z = np.zeros(len(self.features), bool)
        if per_section:
            self.is_z = features.compute_z_edge_mask(self.graph[0], self.ids)

    def fit(self, regions: np.ndarray) -> RandomForestClassifier:
        is_cut = learning.compute_edge_labels(*self.graph, regions.astype(np.uint32), n_threads=THREADS)
        forest = RandomForestClassifier(TREES, n_jobs=THREADS, random_state=0)
        return forest.fit(self.features[~self.is_z], is_cut[~self.is_z])

    def segment(self, forest: RandomForestClassifier) -> np.ndarray:
        costs = multicut.compute_edge_costs(forest.predict_proba(self.features)[:, 1])
        areas = self.features[self.is_z, -1]
        costs[self.is_z] *= Z_WEIGHT * areas / areas.max(initial=1)
        return multicut.multicut_kernighan_lin(self.graph[0], costs).astype(np.uint32)[self.ids]


def segment(blocks: list[Any], timed: list[Any], per_section: bool) -> dict[str, Any]:
    """Fit to each block in turn and segment the others; then time the volumes in `timed`."""
    described = [Described(raw, membranes, per_section) for raw, membranes, _ in blocks]
    forests = [block.fit(regions) for block, (_, _, regions) in zip(described, blocks, strict=True)]
    folds = [(i, b.segment(f)) for j, f in enumerate(forests) for i, b in enumerate(described) if i != j]
    seconds = []
    for raw, membranes in timed:
        started = time.perf_counter()
        Described(raw, membranes, per_section).segment(forests[0])
        seconds.append(time.perf_counter() - started)
    return {"folds": folds, "seconds": seconds}


def solve_lifted(
    edges: np.ndarray, costs: np.ndarray, lifted_edges: np.ndarray, lifted_costs: np.ndarray
) -> Any:
    import nifty.graph

    graph = nifty.graph.undirectedGraph(int(edges.max()) + 1)
    graph.insertEdges(edges.astype(np.uint64))
    return lifted_multicut.lifted_multicut_kernighan_lin(
        graph, costs, lifted_edges.astype(np.uint64), lifted_costs
    )


if __name__ == "__main__":
    name, arguments = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps(globals()[name](*arguments)))
