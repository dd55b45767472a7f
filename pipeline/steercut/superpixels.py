"""Cut a membrane map into superpixels: Beier et al.'s watershed on the signed distance transform.

A superpixel's id is one more than its seed's index in the flattened volume. Blocks that overlap
find the same seeds, so their ids agree without stitching. 0 marks excluded voxels.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from bioimage_cpp.distance import distance_transform
from bioimage_cpp.filters import gaussian_smoothing
from bioimage_cpp.segmentation import label, watershed

from steercut.boxes import Shape
from steercut.config import VoxelSize, WatershedConfig
from steercut.parallel import thread_map

# On coarse pixels, the steps of the grid would each make a seed.
FEWEST_SEED_SIGMA_PX, FEWEST_FLOOD_SIGMA_PX = 1.5, 1.0


def oversegment(
    membranes: np.ndarray,
    voxel_size_nm: VoxelSize,
    config: WatershedConfig,
    *,
    per_section: bool = True,
    is_excluded: np.ndarray | None = None,
    corner: Shape = (0, 0, 0),
    volume_shape: Shape | None = None,
    threads: int | None = None,
) -> np.ndarray:
    """Label (z, y, x), which may be the block at `corner` of a larger volume."""
    superpixels = np.empty(membranes.shape, np.uint64)
    axes, spacing = slice(int(per_section), None), list(voxel_size_nm)[per_section:]

    def cut(part: Any) -> None:
        excluded = is_excluded[part] if is_excluded is not None and is_excluded[part].any() else None
        cores = 1 if per_section else threads or os.cpu_count() or 1
        regions, seeds = _watershed(membranes[part], excluded, spacing, config, cores)
        points = np.full((len(seeds), 3), part if isinstance(part, int) else 0)
        points[:, axes] = seeds
        ids = ids_of_seeds(points + corner, volume_shape or membranes.shape)
        np.take(np.r_[0, ids].astype(np.uint64), regions, out=superpixels[part], mode="clip")

    thread_map(cut, range(len(membranes)) if per_section else [slice(None)], threads)
    return superpixels


def ids_of_seeds(points: np.ndarray, volume_shape: Shape) -> np.ndarray:
    return np.ravel_multi_index(tuple(points.T), volume_shape) + 1


def seeds_of(ids: np.ndarray, volume_shape: Shape) -> np.ndarray:
    """Return a voxel (z, y, x) of each superpixel."""
    return np.stack(np.unravel_index(ids - 1, volume_shape), axis=-1)


def _watershed(
    membranes: np.ndarray,
    is_excluded: np.ndarray | None,
    spacing: Sequence[float],
    config: WatershedConfig,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return regions numbered from 1, and the first voxel of each one's seed."""
    is_membrane = membranes >= config.threshold
    is_included = None if is_excluded is None else ~is_excluded
    if is_excluded is not None:
        is_membrane |= is_excluded

    def smooth(image: np.ndarray, sigma_nm: float, fewest_px: float) -> np.ndarray:
        return gaussian_smoothing(
            image.astype(np.float32, copy=False), [max(sigma_nm / nm, fewest_px) for nm in spacing]
        )

    if is_membrane.all() or not is_membrane.any():
        regions = seeds = label(np.ones_like(is_membrane) if is_included is None else is_included)
    else:
        seeds_from = (
            config.seeds if config.seeds != "auto" else "distance" if membranes.ndim == 2 else "membranes"
        )
        reliefs = {"membranes": membranes if is_excluded is None else np.maximum(membranes, is_excluded)}
        if "distance" in (seeds_from, config.flood):
            reliefs["distance"] = -_signed_distance(is_membrane, spacing, threads)
        is_seed = _is_local_maximum(-smooth(reliefs[seeds_from], config.seed_sigma_nm, FEWEST_SEED_SIGMA_PX))
        seeds = label(is_seed if is_included is None else is_seed & is_included).astype(np.uint32)
        relief = smooth(reliefs[config.flood], config.flood_sigma_nm, FEWEST_FLOOD_SIGMA_PX)
        regions = watershed(relief, seeds, mask=is_included)
    voxels = np.flatnonzero(seeds)
    firsts = voxels[np.unique(seeds.ravel()[voxels], return_index=True)[1]]
    return regions, np.stack(np.unravel_index(firsts, seeds.shape), axis=1)


def _signed_distance(is_membrane: np.ndarray, spacing: Sequence[float], threads: int) -> np.ndarray:
    outside, inside = (
        distance_transform(mask, sampling=spacing, number_of_threads=threads)
        for mask in (~is_membrane, is_membrane)
    )
    return outside - inside + is_membrane * np.float32(min(spacing))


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
