"""Turn node labels into neuron ids and into the challenge's boundary image."""

import numpy as np


def paint_neurons(superpixels: np.ndarray, node_labels: np.ndarray) -> np.ndarray:
    """Return 3D ids from 1, as viewers take 0 for background."""
    return (node_labels + 1).astype(np.uint32)[superpixels]


def draw_boundaries(neurons: np.ndarray) -> np.ndarray:
    """Return float32 sections that are 0 on one-pixel lines between neurons and 1 elsewhere."""
    is_cell = np.ones(neurons.shape, bool)
    is_cell[..., 1:, :] &= neurons[..., 1:, :] == neurons[..., :-1, :]
    is_cell[..., 1:] &= neurons[..., 1:] == neurons[..., :-1]
    return is_cell.astype(np.float32)
