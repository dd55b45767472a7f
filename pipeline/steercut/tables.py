"""The CSV results: the edges, each superpixel's neuron, and the least certain decisions."""

from collections.abc import Iterable
from typing import NamedTuple, TextIO

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import expit

from steercut.boxes import Shape
from steercut.corrections import COLUMNS
from steercut.costs.evidence import Evidence
from steercut.neurons import Grouping
from steercut.parallel import chunks
from steercut.superpixels import seeds_of

DOUBTS_PER_KIND = 50
SMALLEST_DOUBT_NM = 64  # Smaller superpixels are mostly slivers of membrane, and not worth a look.
ROWS_PER_WRITE = 2**16


class Doubt(NamedTuple):
    margin: float  # The log odds in favour of what was decided.
    is_joined: bool
    superpixels: tuple[int, int]
    neurons: tuple[int, int]


def write_assignments(file: TextIO, solution: Grouping) -> None:
    file.write("superpixel,neuron\n")
    _write_rows(file, "%d,%d\n", solution.nodes, solution.neuron_ids())


def write_edges(file: TextIO, blocks: Iterable[Evidence], solution: Grouping, bias: float) -> list[Doubt]:
    """Write the edges between touching superpixels, and return the least certain joins and splits."""
    file.write("superpixel1,superpixel2,join_probability,cost,joined\n")
    neuron_ids, doubts = solution.neuron_ids(), list[Doubt]()
    for evidence in blocks:
        rows = ~evidence.is_lifted & np.isin(evidence.pairs[:, 0], evidence.nodes)
        pairs, log_odds = evidence.pairs[rows], evidence.log_odds[rows]
        neurons = neuron_ids[np.searchsorted(solution.nodes, pairs)]
        is_joined = neurons[:, 0] == neurons[:, 1]
        _write_rows(
            file, "%d,%d,%.4f,%.4g,%d\n", *pairs.T, expit(log_odds), evidence.costs(bias)[rows], is_joined
        )

        margins = np.where(is_joined, log_odds, -log_odds)
        matters = (~is_joined | _holds_together(pairs, log_odds, is_joined)) & (
            evidence.smaller_nm[rows] >= SMALLEST_DOUBT_NM
        )
        for kind in (is_joined, ~is_joined):
            candidates = np.flatnonzero(matters & kind)
            for row in candidates[np.argsort(margins[candidates])[: 4 * DOUBTS_PER_KIND]]:
                ends = (tuple(ids[row].tolist()) for ids in (pairs, neurons))
                doubts.append(Doubt(float(margins[row]), bool(is_joined[row]), *ends))
        doubts = _least_certain(doubts)
    return doubts


def _holds_together(pairs: np.ndarray, log_odds: np.ndarray, is_joined: np.ndarray) -> np.ndarray:
    """Mark the joins that no chain of surer ones makes needless: a maximum spanning forest."""
    rows = np.flatnonzero(is_joined)[np.argsort(-log_odds[is_joined], kind="stable")]
    nodes, edges = np.unique(pairs[rows], return_inverse=True)
    ranks = minimum_spanning_tree(
        coo_array((np.arange(1.0, len(rows) + 1), edges.T), (len(nodes) + 1,) * 2)
    ).data
    return np.isin(np.arange(len(pairs)), rows[ranks.astype(int) - 1])


def _least_certain(doubts: list[Doubt]) -> list[Doubt]:
    joins = sorted(doubt for doubt in doubts if doubt.is_joined)
    splits = {
        frozenset(doubt.neurons): doubt for doubt in sorted(doubts, reverse=True) if not doubt.is_joined
    }
    return joins[:DOUBTS_PER_KIND] + sorted(splits.values())[:DOUBTS_PER_KIND]


def proofreading_sheet(doubts: list[Doubt], shape: Shape, corner: Shape) -> str:
    """With its actions filled in, this is a file of corrections."""
    lines = [",".join([*COLUMNS, "now", "join_probability", "neuron1", "neuron2"])]
    for doubt in doubts:
        points = (seeds_of(np.array(doubt.superpixels), shape) + corner).ravel()
        now, log_odds = ("joined", doubt.margin) if doubt.is_joined else ("split", -doubt.margin)
        lines.append(",".join(map(str, [*points, "", now, f"{expit(log_odds):.3f}", *doubt.neurons])))
    return "\n".join([*lines, ""])


def _write_rows(file: TextIO, template: str, *columns: np.ndarray) -> None:
    for part in chunks(len(columns[0]), ROWS_PER_WRITE):
        file.writelines(
            template % row for row in zip(*(column[part].tolist() for column in columns), strict=True)
        )
