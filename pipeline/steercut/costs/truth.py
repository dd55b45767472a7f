"""What the labels say about pairs of superpixels."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array, diags_array

CLEARLY_JOINED, CLEARLY_CUT = 0.4, 0.6
# Shares of the smaller of two regions in neighbouring sections that lie under the larger.
CLEARLY_APART, CLEARLY_CONTINUED = 0.35, 0.5


def regions_of(is_membrane: np.ndarray) -> np.ndarray:
    """Number each section's cells, unique across sections, and grow them over the membranes."""
    in_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    regions = ndimage.label(~is_membrane, in_plane)[0]
    for section in regions:
        nearest = ndimage.distance_transform_edt(section == 0, return_distances=False, return_indices=True)
        section[:] = section[tuple(nearest)]
    return regions


def overlaps(first: np.ndarray, second: np.ndarray) -> csr_array:
    """Count the voxels of each pair of ids."""
    return csr_array((np.ones(first.size), (first.ravel(), second.ravel())))


def region_shares(superpixels: np.ndarray, regions: np.ndarray) -> csr_array:
    """Return each superpixel's share in each true region."""
    counts = overlaps(superpixels, regions)
    return diags_array(1 / counts.sum(axis=1)) @ counts


def label_pairs(shares: csr_array, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each pair is cut, and whether that is clear.

    Both follow from the chance that a voxel of one and a voxel of the other lie in different regions.
    """
    differ = 1 - (shares[pairs[:, 0]] * shares[pairs[:, 1]]).sum(axis=1)
    return differ > CLEARLY_CUT, (differ < CLEARLY_JOINED) | (differ > CLEARLY_CUT)


def label_z_edges(shares: csr_array, regions: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `label_pairs`, for labels that do not link sections: regions continue where they overlap."""
    sizes = np.bincount(regions.ravel())
    common = overlaps(regions[:-1], regions[1:])
    common.resize(len(sizes), len(sizes))
    upper, lower = shares.argmax(axis=1)[edges].T
    covered = common[upper, lower] / np.minimum(sizes[upper], sizes[lower])
    return covered < CLEARLY_APART, (covered < CLEARLY_APART) | (covered > CLEARLY_CONTINUED)
