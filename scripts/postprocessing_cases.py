"""The volumes of benchmark_postprocessing.py, with membranes that their network never trained on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from steercut import score
from steercut.config import (
    HardwareConfig,
    NetworkConfig,
    PredictionConfig,
    TrainingConfig,
    VoxelSize,
    WatershedConfig,
)
from steercut.costs.truth import overlaps, regions_of
from steercut.export import draw_boundaries
from steercut.membranes import predict_membranes, predict_with_model
from steercut.model import load_model
from steercut.training.trainer import Labelled, Trainer
from steercut.volumes import read_volume


class Block(NamedTuple):
    raw: np.ndarray
    membranes: np.ndarray
    regions: np.ndarray


@dataclass(frozen=True)
class Case:
    """Forests are fitted to one block and scored on the others, in turn."""

    blocks: list[Block]
    measure: Callable[[int, np.ndarray], dict[str, float]]  # Of a block's index and its neurons.
    timed: list[tuple[np.ndarray, np.ndarray]]  # Raw and membranes.
    voxel_size_nm: VoxelSize
    per_section: bool = True
    watershed: WatershedConfig = field(default_factory=WatershedConfig)


def isbi(data: Path, run: Path) -> Case:
    """Sections 20-29 in two blocks. Timed: the test stack, and ten times that by mirroring."""
    raw, labels = (read_volume(data / f"isbi2012/train-{kind}.tif")[20:] for kind in ("volume", "labels"))
    test = read_volume(data / "isbi2012/test-volume.tif"), read_volume(run / "test/membranes.tif")
    larger = tuple(np.pad(volume, [(0, 45), (0, 512), (0, 512)], "symmetric") for volume in test)
    return _serial_sections(raw, labels == 0, run, (50, 4, 4), [test, larger])


def vnc(data: Path, run: Path) -> Case:
    """Another animal's 20 sections in four blocks, with the ISBI network."""
    raw, labels = read_volume(data / "vnc/raw.tif"), read_volume(data / "vnc/membranes.tif")
    return _serial_sections(raw, labels > 0, run, (50, 4.6, 4.6), [])


def _serial_sections(
    raw: np.ndarray, is_membrane: np.ndarray, run: Path, voxel_size_nm: VoxelSize, timed: list
) -> Case:
    membranes = predict_with_model(
        load_model(run / "model.safetensors"), raw, PredictionConfig(), HardwareConfig()
    )
    parts = [slice(z, z + 5) for z in range(0, len(raw), 5)]

    def measure(index: int, neurons: np.ndarray) -> dict[str, float]:
        scores = score(~is_membrane[parts[index]], draw_boundaries(neurons))
        return {"V_Rand": scores.v_rand, "V_Info": scores.v_info}

    blocks = [Block(raw[part], membranes[part], regions_of(is_membrane[part])) for part in parts]
    return Case(blocks, measure, timed, voxel_size_nm)


def fib(data: Path, run: Path) -> Case:
    """3D superpixels. A small network learns from sections 0-34; the rest form two blocks."""
    raw, truth = (read_volume(data / f"fib-medulla/{kind}.tif") for kind in ("raw", "neurons"))
    if not (cached := run / "fib-membranes.npy").exists():
        lines = draw_boundaries(truth) * draw_boundaries(truth[:, ::-1, ::-1])[:, ::-1, ::-1] == 0
        training, validation = (Labelled(raw[part], lines[part]) for part in (slice(32), slice(32, 35)))
        config = TrainingConfig.model_validate({"steps": 500, "augmentation": {"crop_px": 96}})
        trainer = Trainer(training, validation, NetworkConfig(fields=(4, 6, 8)), config, HardwareConfig(), 0)
        while not trainer.done:
            trainer.step()
        np.save(cached, predict_membranes(trainer.network, raw, PredictionConfig(), HardwareConfig()))
    membranes = np.load(cached)
    blocks = [Block(raw[part], membranes[part], truth[part]) for part in (slice(35, 80), slice(80, 125))]

    def measure(index: int, neurons: np.ndarray) -> dict[str, float]:
        table = overlaps(blocks[index].regions, neurons)
        joint, first, second = (
            entropy(n, base=2) for n in (table.data, table.sum(axis=0), table.sum(axis=1))
        )
        return {"variation of information": 2 * joint - first - second}

    # The peer's threshold and two voxels of smoothing; the defaults are for 4 nm pixels.
    watershed = WatershedConfig(threshold=0.3, seed_sigma_nm=20, flood_sigma_nm=15)
    return Case(blocks, measure, [(raw, membranes)], (10, 10, 10), per_section=False, watershed=watershed)


CASES = {"isbi": isbi, "vnc": vnc, "fib": fib}
