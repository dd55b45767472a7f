"""The forests of a model: for edges within sections, between sections, and lifted."""

from dataclasses import dataclass

import numpy as np

from steercut.config import ForestConfig
from steercut.costs import truth
from steercut.costs.forest import Forest, fit_forest
from steercut.costs.lifted import lifted_features
from steercut.errors import InputError
from steercut.features import EdgeTable


@dataclass(frozen=True, kw_only=True)
class Forests:
    """The two numbers are fixed at training time, so a crop's edges cost what the volume's do."""

    config: ForestConfig
    trees: dict[str, Forest]  # "local" and "lifted"; "z" for per-section superpixels
    largest_z_overlap_nm2: float
    local_per_lifted_edge: float


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Pairs of superpixels, the log odds that they belong together, and how much that counts."""

    pairs: np.ndarray
    log_odds: np.ndarray
    weights: np.ndarray

    def costs(self, bias: float = 0.5) -> np.ndarray:
        return self.weights * (self.log_odds + np.log((1 - bias) / bias))


def fit_forests(
    table: EdgeTable,
    superpixels: np.ndarray,
    regions: np.ndarray,
    config: ForestConfig,
    *,
    seed: int,
    threads: int | None = None,
) -> Forests:
    """Fit to true `regions`, which are per section exactly if the superpixels are."""
    shares = truth.region_shares(superpixels, regions)
    trees = {}

    def fit(
        kind: str, features: np.ndarray, labels: tuple[np.ndarray, np.ndarray], **options: int
    ) -> np.ndarray:
        """Return probabilities as honest as those of a new volume: no row votes on itself."""
        is_cut, is_clear = labels
        if is_cut[is_clear].all() or not is_cut[is_clear].any():
            cut = np.count_nonzero(is_cut[is_clear])
            raise InputError(
                f"The {kind} forest has {cut} edges to cut and {is_clear.sum() - cut} to join, and "
                "needs both. Give split.forests more or larger sections, or train for longer."
            )
        trees[kind], unseen = fit_forest(
            features[is_clear], is_cut[is_clear], seed=seed, threads=threads, **options
        )
        probabilities = np.empty(len(features))
        probabilities[is_clear] = unseen
        probabilities[~is_clear] = trees[kind].predict(features[~is_clear], threads)
        return probabilities

    is_z, cut = table.z_overlap_nm2 > 0, np.empty(len(table.edges))
    labels = truth.label_pairs(shares, table.edges[~is_z])
    cut[~is_z] = fit("local", table.features[~is_z], labels, trees=config.trees)
    if is_z.any():
        labels = truth.label_z_edges(shares, regions, table.edges[is_z])
        cut[is_z] = fit("z", table.features[is_z], labels, trees=config.z_trees, min_samples_leaf=3)

    largest = float(table.z_overlap_nm2.max())
    local = _local_evidence(table, cut, config, largest)
    pairs, features = lifted_features(table, local.costs(), config.lifted_distance, threads)
    in_plane = _sections_apart(table, pairs) == 0
    labels = truth.label_pairs(shares, pairs[in_plane])
    fit("lifted", features[in_plane], labels, trees=config.lifted_trees, max_depth=10, min_samples_leaf=10)
    ratio = len(table.edges) / len(pairs)
    return Forests(config=config, trees=trees, largest_z_overlap_nm2=largest, local_per_lifted_edge=ratio)


def judge_local_edges(table: EdgeTable, forests: Forests, threads: int | None = None) -> Evidence:
    is_z, cut = table.z_overlap_nm2 > 0, np.empty(len(table.edges))
    cut[~is_z] = forests.trees["local"].predict(table.features[~is_z], threads)
    if is_z.any():
        cut[is_z] = forests.trees["z"].predict(table.features[is_z], threads)
    return _local_evidence(table, cut, forests.config, forests.largest_z_overlap_nm2)


def judge_lifted_edges(
    table: EdgeTable, local: Evidence, forests: Forests, threads: int | None = None
) -> Evidence:
    pairs, features = lifted_features(table, local.costs(), forests.config.lifted_distance, threads)
    log_odds = _log_odds(forests.trees["lifted"].predict(features, threads))
    weights = forests.local_per_lifted_edge / (1 + _sections_apart(table, pairs))
    return Evidence(pairs=pairs, log_odds=log_odds, weights=weights)


def _local_evidence(
    table: EdgeTable, cut: np.ndarray, config: ForestConfig, largest_z_overlap_nm2: float
) -> Evidence:
    is_z, weights = table.z_overlap_nm2 > 0, np.ones(len(cut))
    weights[is_z] = (
        config.z_weight * (table.z_overlap_nm2[is_z] / largest_z_overlap_nm2) ** config.z_area_power
    )
    return Evidence(pairs=table.edges, log_odds=_log_odds(cut), weights=weights)


def _log_odds(cut: np.ndarray) -> np.ndarray:
    cut = 0.998 * cut + 0.001  # Beier et al.'s margin keeps unanimous votes finite.
    return np.log((1 - cut) / cut)


def _sections_apart(table: EdgeTable, pairs: np.ndarray) -> np.ndarray:
    return np.abs(table.sections[pairs[:, 0]] - table.sections[pairs[:, 1]])
