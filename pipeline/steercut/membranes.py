"""Predict membranes section by section: whole where a section fits, else in tiles."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
import torch

from sfcnn import SteerableUNet
from steercut.config import HardwareConfig, PredictionConfig
from steercut.hardware import autocast, choose_device
from steercut.model import Model

# A fifth of the 0.01 that tiling may move a probability by, as new sections have more seams.
HALO_TOLERANCE = 0.002


def predict_with_model(
    model: Model,
    raw: np.ndarray,
    config: PredictionConfig,
    hardware: HardwareConfig,
    on_section: Callable[[], None] = lambda: None,
) -> np.ndarray:
    with torch.random.fork_rng(devices=[]):  # The discarded initial weights draw random numbers.
        network = SteerableUNet(**model.header.network.config.model_dump())
    network.load_state_dict({name: torch.tensor(array) for name, array in model.weights.items()})
    if config.halo_px == "measured":
        config = config.model_copy(update={"halo_px": model.header.network.halo_px})
    return predict_membranes(network, raw, config, hardware, on_section)


def standardise(section: np.ndarray) -> np.ndarray:
    """Bring a section to mean 0 and variance 1, whatever its bit depth and exposure."""
    centred = section - section.mean(dtype=np.float64)
    return (centred / (centred.std() or 1)).astype(np.float32)


def predict_membranes(
    network: SteerableUNet,
    raw: np.ndarray,
    config: PredictionConfig,
    hardware: HardwareConfig,
    on_section: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """Return P(membrane) for raw (z, y, x). Unless the halo is a number, it is the full one."""
    halo = config.halo_px if isinstance(config.halo_px, int) else network.receptive_radius_px
    grid, device = network.grid_px, choose_device(hardware)
    tile, halo, mirror = (_round_up(px, grid) for px in (config.tile_px, halo, config.mirror_px))
    height, width = raw.shape[1:]
    network.to(device).eval()

    membranes = np.empty(raw.shape, np.float32)
    for z, section in enumerate(raw):
        padding = [(mirror, mirror + -size % grid) for size in section.shape]
        image = torch.from_numpy(np.pad(standardise(section), padding, mode="reflect")).to(device)
        logits = torch.empty_like(image)
        for rows, columns in product(*(_tiles(size, tile, halo) for size in image.shape)):
            context, core, core_in_context = zip(rows, columns, strict=True)
            with torch.inference_mode(), autocast(hardware):
                logits[core] = network(image[context][None, None])[0, 0][core_in_context]
        membranes[z] = logits[mirror : mirror + height, mirror : mirror + width].sigmoid().cpu().numpy()
        on_section()
    return membranes


def _round_up(px: int, grid: int) -> int:
    return math.ceil(px / grid) * grid


def _tiles(size: int, tile: int, halo: int) -> list[tuple[slice, slice, slice]]:
    """Cut one axis into (context, core, core within context). End tiles need only one halo."""
    edges = [0, *range(tile + halo, size - halo, tile), size]
    tiles = []
    for start, stop in pairwise(edges):
        first = max(start - halo, 0)
        tiles.append((slice(first, stop + halo), slice(start, stop), slice(start - first, stop - first)))
    return tiles


def measure_halo(network: SteerableUNet, raw: np.ndarray, hardware: HardwareConfig) -> int:
    """Return the shortest halo with which cutting `raw` in four hardly changes the prediction."""
    hardware = hardware.model_copy(update={"precision": "float32"})
    raw = raw[:, :1024, :1024]
    whole = predict_membranes(network, raw, PredictionConfig(mirror_px=0, halo_px="full"), hardware)
    half, step = min(raw.shape[1:]) // 2, max(2 * network.grid_px, 32)
    for halo in range(step, min(half - step, network.receptive_radius_px), step):
        config = PredictionConfig(mirror_px=0, tile_px=half - halo, halo_px=halo)
        tiled = (predict_membranes(network, section[None], config, hardware) for section in raw)
        if all(np.abs(a - b).max() < HALO_TOLERANCE for a, b in zip(tiled, whole, strict=True)):
            return halo
    return network.receptive_radius_px
