"""The challenge's boundary image of an id volume."""

import numpy as np


def draw_boundaries(neurons: np.ndarray) -> np.ndarray:
    """Return float32 sections that are 0 on one-pixel lines between neurons and on id 0, else 1."""
    is_cell = neurons != 0
    is_cell[..., 1:, :] &= neurons[..., 1:, :] == neurons[..., :-1, :]
    is_cell[..., 1:] &= neurons[..., 1:] == neurons[..., :-1]
    return is_cell.astype(np.float32)
