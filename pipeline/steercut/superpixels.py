"""Cut a membrane map into superpixels: Beier et al.'s watershed on the signed distance transform."""

import os
from collections.abc import Sequence

import numpy as np
from bioimage_cpp.distance import distance_transform
from bioimage_cpp.filters import gaussian_smoothing
from bioimage_cpp.segmentation import label, watershed

from steercut.config import VoxelSize, WatershedConfig
from steercut.parallel import thread_map


def oversegment(
    membranes: np.ndarray,
    voxel_size_nm: VoxelSize,
    config: WatershedConfig,
    *,
    per_section: bool = True,
    threads: int | None = None,
) -> np.ndarray:
    """Label every voxel of (z, y, x), with ids that run from 0 without gaps."""
    if not per_section:
        return _watershed(membranes, voxel_size_nm, config, threads or os.cpu_count() or 1)
    sections = thread_map(lambda p: _watershed(p, voxel_size_nm[1:], config, 1)[None], membranes, threads)
    return stack_superpixels(sections)


def stack_superpixels(slabs: Sequence[np.ndarray]) -> np.ndarray:
    """Join slabs along z, each numbered from 0, so that no two share an id."""
    stacked = np.concatenate(slabs)
    z = offset = 0
    for slab in slabs:
        stacked[z : z + len(slab)] += np.uint32(offset)
        z, offset = z + len(slab), offset + int(slab.max()) + 1
    return stacked


def _watershed(
    membranes: np.ndarray, spacing: Sequence[float], config: WatershedConfig, threads: int
) -> np.ndarray:
    is_membrane = membranes >= config.threshold
    if is_membrane.all() or not is_membrane.any():
        return np.zeros(membranes.shape, np.uint32)
    outside, inside = (
        distance_transform(mask, sampling=spacing, number_of_threads=threads)
        for mask in (~is_membrane, is_membrane)
    )
    distance = (outside - inside + is_membrane * np.float32(min(spacing))).astype(np.float32)
    relief = -distance if config.flood == "distance" else membranes.astype(np.float32, copy=False)

    def smooth(image: np.ndarray, sigma_nm: float) -> np.ndarray:
        return gaussian_smoothing(image, [sigma_nm / nm for nm in spacing])

    seeds = label(_is_local_maximum(smooth(distance, config.seed_sigma_nm))).astype(np.uint32)
    return watershed(smooth(relief, config.flood_sigma_nm), seeds) - np.uint32(1)


def _is_local_maximum(image: np.ndarray) -> np.ndarray:
    """Compare with all neighbours, diagonals too. Shifts are five times faster than SciPy's filter."""
    largest = image
    for axis in range(image.ndim):
        source = np.moveaxis(largest, axis, 0)
        largest = largest.copy()
        target = np.moveaxis(largest, axis, 0)
        np.maximum(target[1:], source[:-1], out=target[1:])
        np.maximum(target[:-1], source[1:], out=target[:-1])
    return image == largest
