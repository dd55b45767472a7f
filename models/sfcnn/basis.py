"""The atoms of which filters are weighted sums: circular harmonics, single pixels, or any others."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from sfcnn.groups import Group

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
    """Any Q square atoms. They turn by moving their pixels, and so by quarter turns only."""

    atoms: np.ndarray  # (Q, y, x)

    def __len__(self) -> int:
        return len(self.atoms)

    def energies(self) -> np.ndarray:
        """Return each atom's squared norm, for the initialisation."""
        return np.square(self.atoms).sum((1, 2))

    def moved(self, group: Group, element: int) -> np.ndarray:
        return group.move_image(torch.tensor(self.atoms), element).numpy()


@dataclass(frozen=True, eq=False)
class Harmonics(Basis):
    """Gaussian rings times cos and sin of k times the angle, which can be steered to any angle.

    They are ordered by frequency, then cosines before sines, then by ring.
    """

    frequency: np.ndarray  # (Q,)
    is_sine: np.ndarray  # (Q,)

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the cosines above frequency 0, and of their sines."""
        return np.flatnonzero(~self.is_sine & (self.frequency > 0)), np.flatnonzero(self.is_sine)

    def energies(self) -> np.ndarray:
        """Steering trades a cosine against its sine, so each counts with their mean, which is 1."""
        return np.ones(len(self))

    def moved(self, group: Group, element: int) -> np.ndarray:
        phases, (cos, sin) = self.frequency * group.angle(element), self.pairs
        steering = np.diag(np.cos(phases))
        steering[cos, sin], steering[sin, cos] = np.sin(phases[sin]), -np.sin(phases[sin])
        if group.flips(element):
            steering[sin] *= -1
        return np.tensordot(steering, self.atoms, axes=1)


def pixel_basis(kernel_size: int) -> Basis:
    """One atom a pixel: ordinary filters, as in Cohen's p4 and p4m networks."""
    return Basis(np.eye(kernel_size**2).reshape(-1, kernel_size, kernel_size))


@cache
def circular_harmonics(kernel_size: int) -> Harmonics:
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
    return Harmonics(*map(np.array, zip(*entries, strict=True)))
