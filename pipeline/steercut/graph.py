"""The region adjacency graph, with sums over its boundaries and regions gathered in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steercut.parallel import chunks, compiled, thread_map

VOXELS_PER_SLAB = 2**20
BINS = 16
MEAN, SQUARE, MINIMUM, MAXIMUM = range(4)


@dataclass(frozen=True, kw_only=True)
class RegionGraph:
    """A boundary sample is the mean of two voxels that touch across an edge."""

    edges: np.ndarray  # (edge, 2), sorted, with u < v
    contacts: np.ndarray  # (edge, axis): how many voxel pairs touch along z, y and x
    histograms: np.ndarray  # (edge, BINS): samples of the first channel, from 0 to 1
    boundary: np.ndarray  # (edge, channel, 4): mean, mean square, minimum, maximum
    sizes: np.ndarray  # (node,) in voxels
    centres: np.ndarray  # (node, axis) in voxels
    interior: np.ndarray  # (node, channel, 2): mean, mean square

    @property
    def n_nodes(self) -> int:
        return len(self.sizes)


def region_graph(
    superpixels: np.ndarray, channels: Sequence[np.ndarray], *, threads: int | None = None
) -> RegionGraph:
    """Build the 6-connected graph of ids that run from 0 without gaps."""

    def gather(slab: slice) -> tuple[np.ndarray, ...]:
        with_next = slice(slab.start, slab.stop + 1)
        ids = np.ascontiguousarray(superpixels[with_next])
        values = np.stack([channel[with_next] for channel in channels], axis=-1, dtype=np.float32)
        depth = slab.stop - slab.start
        return *_gather_edges(ids, values, depth), *_gather_nodes(ids[:depth], values, slab.start)

    slabs = chunks(len(superpixels), max(VOXELS_PER_SLAB // superpixels[0].size, 1))
    gathered = map(np.concatenate, zip(*thread_map(gather, slabs, threads), strict=True))
    keys, counts, moments, nodes, node_sums = gathered

    keys, counts, sums, lowest, highest = _merge_rows(
        keys,
        (np.add, counts),
        (np.add, moments[..., :MINIMUM]),
        (np.minimum, moments[..., MINIMUM]),
        (np.maximum, moments[..., MAXIMUM]),
    )
    means = sums / counts[:, :3].sum(axis=1)[:, None, None]
    _, node_sums = _merge_rows(nodes, (np.add, node_sums))
    node_means = node_sums / node_sums[:, :1]
    return RegionGraph(
        edges=np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1),
        contacts=counts[:, :3],
        histograms=counts[:, 3:],
        boundary=np.dstack([means, lowest, highest]),
        sizes=node_sums[:, 0],
        centres=node_means[:, 1:4],
        interior=node_means[:, 4:].reshape(-1, len(channels), 2),
    )


def _merge_rows(keys: np.ndarray, *columns: tuple[np.ufunc, np.ndarray]) -> list[np.ndarray]:
    """Combine the rows that several slabs have for one key."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return [distinct, *(combine.reduceat(rows[order], starts) for combine, rows in columns)]


@compiled
def _gather_edges(
    ids: np.ndarray, values: np.ndarray, depth: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample between each voxel of the first `depth` sections and its three next neighbours."""
    _, height, width, n_channels = values.shape
    row_of = {np.int64(-1): -1}  # An entry, from which numba takes the types.
    capacity = 1024
    counts, moments = np.zeros((capacity, 3 + BINS), np.int64), np.zeros((capacity, n_channels, 4))
    for axis in range(3):
        dz, dy, dx = int(axis == 0), int(axis == 1), int(axis == 2)
        for z in range(min(depth, len(ids) - dz)):
            for y in range(height - dy):
                if len(row_of) + width > len(counts):
                    counts, moments = _grown(counts, width), _grown(moments, width)
                here = ids[z, y, : width - dx], values[z, y]
                there = ids[z + dz, y + dy, dx:], values[z + dz, y + dy, dx:]
                _gather_line(*here, *there, axis, row_of, counts, moments)
    keys = np.array(list(row_of.keys()))[1:]
    return keys, counts[: len(keys)], moments[: len(keys)]


@compiled
def _grown(table: np.ndarray, extra: int) -> np.ndarray:
    return np.concatenate((table, np.zeros((len(table) + extra, *table.shape[1:]), table.dtype)))


@compiled
def _gather_line(
    ids: np.ndarray,
    values: np.ndarray,
    next_ids: np.ndarray,
    next_values: np.ndarray,
    axis: int,
    row_of: dict[np.int64, int],
    counts: np.ndarray,
    moments: np.ndarray,
) -> None:
    stop = 0
    while (start := stop) < len(ids):
        u, v = ids[start], next_ids[start]
        while stop < len(ids) and ids[stop] == u and next_ids[stop] == v:
            stop += 1
        if u == v:
            continue
        key = np.int64(min(u, v)) << 32 | np.int64(max(u, v))
        if key not in row_of:
            moments[len(row_of) - 1, :, MINIMUM], moments[len(row_of) - 1, :, MAXIMUM] = np.inf, -np.inf
            row_of[key] = len(row_of) - 1
        row = row_of[key]
        counts[row, axis] += stop - start
        for x in range(start, stop):
            level = int((values[x, 0] + next_values[x, 0]) * (BINS / 2))
            counts[row, 3 + min(max(level, 0), BINS - 1)] += 1
        for c in range(values.shape[1]):
            total = squares = 0.0
            lowest, highest = moments[row, c, MINIMUM], moments[row, c, MAXIMUM]
            for x in range(start, stop):
                sample = (np.float64(values[x, c]) + next_values[x, c]) / 2
                total, squares = total + sample, squares + sample * sample
                lowest, highest = min(lowest, sample), max(highest, sample)
            moments[row, c, MEAN] += total
            moments[row, c, SQUARE] += squares
            moments[row, c, MINIMUM], moments[row, c, MAXIMUM] = lowest, highest


@compiled
def _gather_nodes(ids: np.ndarray, values: np.ndarray, first_z: int) -> tuple[np.ndarray, np.ndarray]:
    """Sum 1, z, y, x, and each channel and its square, over every region."""
    lowest, n_channels = np.int64(ids.min()), values.shape[-1]
    sums = np.zeros((np.int64(ids.max()) - lowest + 1, 4 + 2 * n_channels))
    for z in range(ids.shape[0]):
        for y in range(ids.shape[1]):
            line, stop = ids[z, y], 0
            while (start := stop) < len(line):
                while stop < len(line) and line[stop] == line[start]:
                    stop += 1
                row = line[start] - lowest
                for column, mean in enumerate((1.0, float(first_z + z), float(y), (start + stop - 1) / 2)):
                    sums[row, column] += mean * (stop - start)
                for c in range(n_channels):
                    total = squares = 0.0
                    for x in range(start, stop):
                        value = np.float64(values[z, y, x, c])
                        total, squares = total + value, squares + value * value
                    sums[row, 4 + 2 * c] += total
                    sums[row, 5 + 2 * c] += squares
    present = np.flatnonzero(sums[:, 0])
    return present + lowest, sums[present]
