"""Circular harmonics on the pixel grid: Gaussian rings times cos and sin of k times the angle."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

# The thesis gives no numbers; these are the defaults of e2cnn, by the same author.
HIGHEST_FREQUENCY_PER_RING = {
    3: (0, 2),
    5: (0, 2, 2),
    7: (0, 2, 3, 2),
    9: (0, 2, 3, 6, 2),
    11: (0, 2, 3, 6, 7, 2),
}
CENTRE_SIGMA_PX = 0.005
INNER_SIGMA_PX = 0.6
OUTER_SIGMA_PX = 0.4


@dataclass(frozen=True, eq=False)
class Basis:
    """Q real atoms, ordered by frequency, then cosines before sines, then by ring.

    Angles run counter-clockwise as an image is displayed, like `torch.rot90`.
    """

    atoms: np.ndarray  # (Q, y, x)
    frequency: np.ndarray  # (Q,)
    is_sine: np.ndarray  # (Q,)

    def __len__(self) -> int:
        return len(self.atoms)

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the cosines above frequency 0, and of their sines."""
        return np.flatnonzero(~self.is_sine & (self.frequency > 0)), np.flatnonzero(self.is_sine)

    def rotation(self, angle: float) -> np.ndarray:
        """Return the (Q, Q) matrix R for which `coefficients @ R` is the turned filter."""
        matrix = np.diag(np.cos(self.frequency * angle))
        cos, sin = self.pairs
        matrix[cos, sin] = np.sin(self.frequency[sin] * angle)
        matrix[sin, cos] = -matrix[cos, sin]
        return matrix


@cache
def circular_harmonics(kernel_size: int) -> Basis:
    """Sample the basis. A cosine and its sine are normalised as a pair, which keeps them steerable."""
    if kernel_size not in HIGHEST_FREQUENCY_PER_RING:
        sizes = ", ".join(map(str, HIGHEST_FREQUENCY_PER_RING))
        raise ValueError(f"kernel_size is {kernel_size}; there is a steerable basis for {sizes}.")
    limits = HIGHEST_FREQUENCY_PER_RING[kernel_size]
    y, x = np.indices((kernel_size, kernel_size)) - kernel_size // 2
    radius, angle = np.hypot(y, x), np.arctan2(-y, x)
    sigmas = [CENTRE_SIGMA_PX, *[INNER_SIGMA_PX] * (len(limits) - 2), OUTER_SIGMA_PX]

    entries = []
    for k in range(max(limits) + 1):
        for ring in (ring for ring, limit in enumerate(limits) if k <= limit):
            atom = np.exp(-0.5 * ((radius - ring) / sigmas[ring]) ** 2 + 1j * k * angle)
            if k == 0:
                entries.append((atom.real / np.linalg.norm(atom), k, False))
                continue
            atom[radius == 0] = 0  # The centre pixel has no angle.
            atom *= math.sqrt(2) / np.linalg.norm(atom)
            entries += [(atom.real, k, False), (atom.imag, k, True)]
    entries.sort(key=lambda entry: entry[1:])
    return Basis(*map(np.array, zip(*entries, strict=True)))


def orientation_angles(orientations: int) -> np.ndarray:
    return 2 * math.pi * np.arange(orientations) / orientations


@cache
def turned_atoms(kernel_size: int, orientations: int) -> np.ndarray:
    """Return every atom at every orientation, as (orientation, Q, y, x)."""
    basis = circular_harmonics(kernel_size)
    rotations = np.stack([basis.rotation(angle) for angle in orientation_angles(orientations)])
    return np.tensordot(rotations, basis.atoms, axes=1)
