"""The forests of a model: for edges within sections or 3D, between sections, and lifted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from steercut.config import ForestConfig
from steercut.costs import statistics, truth
from steercut.costs.evidence import Evidence, log_odds_of
from steercut.costs.forest import Forest, fit_forest
from steercut.costs.lifted import lifted_features
from steercut.errors import InputError
from steercut.features import EXTENT, EdgeTable

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # Features, whether cut, and whether that is clear.


@dataclass(frozen=True, kw_only=True)
class Forests:
    """The two numbers are fixed at training time, so a crop's edges cost what the volume's do."""

    config: ForestConfig
    trees: dict[str, Forest]  # "local"; for sections also "lifted" and, given several, "z"
    per_section: bool
    largest_z_overlap_nm2: float
    local_per_lifted_edge: float


def fit_forests(
    examples: Sequence[truth.Example], config: ForestConfig, *, seed: int, threads: int | None = None
) -> Forests:
    tables, trees = [example.table for example in examples], dict[str, Forest]()
    fit, cuts = partial(_fit, seed=seed, threads=threads), [np.ones(len(table.edges)) for table in tables]
    for kind, count in (("local", config.trees), ("z", config.z_trees)):
        chosen = [table.is_z == (kind == "z") for table in tables]
        rows = [
            (e.table.features[c], *e.label(e.table.edges[c])) for e, c in zip(examples, chosen, strict=True)
        ]
        if kind == "local" or any(is_clear.any() for *_, is_clear in rows):
            trees[kind], unseen = fit(kind, rows, trees=count, min_samples_leaf=3)
            for cut, is_chosen, probabilities in zip(cuts, chosen, unseen, strict=True):
                cut[is_chosen] = probabilities

    largest, ratio = max(float(table.z_overlap_nm2.max(initial=1)) for table in tables), 0.0
    if tables[0].per_section:  # In 3D, lifted edges split more than they mend.
        rows, n_lifted = [], 0
        for example, table, cut in zip(examples, tables, cuts, strict=True):
            costs = log_odds_of(cut) * _weights(table, config, largest)
            pairs, features = lifted_features(table, costs, config.lifted_distance, threads)
            known = (_sections_apart(table, pairs) == 0) | example.is_linked
            rows.append((features[known], *example.label(pairs[known])))
            n_lifted += len(pairs)
        trees["lifted"], _ = fit("lifted", rows, trees=config.lifted_trees, max_depth=10, min_samples_leaf=10)
        ratio = sum(map(len, cuts)) / n_lifted
    return Forests(
        config=config,
        trees=trees,
        per_section=tables[0].per_section,
        largest_z_overlap_nm2=largest,
        local_per_lifted_edge=ratio,
    )


def _fit(
    kind: str, rows: list[Rows], *, threads: int | None, **options: int
) -> tuple[Forest, list[np.ndarray]]:
    """Also return each example's probabilities, as honest as a new volume's: no row votes on itself."""
    features, is_cut, is_clear = map(np.concatenate, zip(*rows, strict=True))
    if is_cut[is_clear].all() or not is_cut[is_clear].any():
        cut = np.count_nonzero(is_cut[is_clear])
        raise InputError(
            f"The {kind} forest has {cut} edges to cut and {is_clear.sum() - cut} to join, and "
            "needs both. Give the forests more or larger sections, or train for longer."
        )
    probabilities = np.empty(len(features))
    forest, probabilities[is_clear] = fit_forest(
        features[is_clear], is_cut[is_clear], threads=threads, **options
    )
    probabilities[~is_clear] = forest.predict(features[~is_clear], threads)
    return forest, np.split(probabilities, np.cumsum([len(row[0]) for row in rows[:-1]], dtype=int))


def judge_edges(
    table: EdgeTable, forests: Forests | None, is_own: np.ndarray | None = None, threads: int | None = None
) -> Evidence:
    """Judge the edges of the nodes that `is_own` marks; the others are their context.

    Without forests for this kind of superpixels, the boundary's statistics decide.
    """
    is_own = np.ones(table.n_nodes, bool) if is_own is None else is_own
    pairs, (log_odds, weights) = table.edges, statistics.judge(table)
    if forests is not None and forests.per_section != table.per_section:
        forests = None
    for kind in ("local", "z"):
        if forests and kind in forests.trees:
            rows = table.is_z == (kind == "z")
            log_odds[rows] = log_odds_of(forests.trees[kind].predict(table.features[rows], threads))
            weights[rows] = _weights(table, forests.config, forests.largest_z_overlap_nm2)[rows]
    if forests and "lifted" in forests.trees:
        far, features = lifted_features(table, log_odds * weights, forests.config.lifted_distance, threads)
        far, features = far[wanted := is_own[far].any(axis=1)], features[wanted]
        pairs = np.concatenate([pairs, far])
        log_odds = np.r_[log_odds, log_odds_of(forests.trees["lifted"].predict(features, threads))]
        weights = np.r_[weights, forests.local_per_lifted_edge / (1 + _sections_apart(table, far))]
    rows = np.flatnonzero(is_own[pairs].any(axis=1))
    return Evidence(
        nodes=table.nodes[is_own],
        pairs=table.nodes[pairs[rows]],
        log_odds=log_odds[rows].astype(np.float32),
        weights=weights[rows].astype(np.float32),
        is_lifted=rows >= len(table.edges),
        smaller_nm=table.node_features[pairs[rows], EXTENT].min(axis=1),
    )


def _weights(table: EdgeTable, config: ForestConfig, largest_z_overlap_nm2: float) -> np.ndarray:
    if not table.per_section:  # Faces in 3D differ a thousandfold in size.
        return statistics.size_weights(table)
    by_overlap = config.z_weight * (table.z_overlap_nm2 / largest_z_overlap_nm2) ** config.z_area_power
    return np.where(table.is_z, by_overlap, 1)


def _sections_apart(table: EdgeTable, pairs: np.ndarray) -> np.ndarray:
    return np.abs(table.sections[pairs[:, 0]] - table.sections[pairs[:, 1]])
