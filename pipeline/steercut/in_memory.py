"""The stages of the workflow, chained on arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steercut import checks
from steercut.config import HardwareConfig, MulticutConfig, VoxelSize, parse_config
from steercut.costs.edge_costs import judge_lifted_edges, judge_local_edges
from steercut.export import draw_boundaries, paint_neurons
from steercut.features import describe_edges
from steercut.model import load_model
from steercut.neurons import group_superpixels
from steercut.superpixels import oversegment


@dataclass(frozen=True, kw_only=True)
class Segmentation:
    """All are (z, y, x)."""

    membranes: np.ndarray  # P(membrane)
    superpixels: np.ndarray
    neurons: np.ndarray  # 3D ids from 1
    boundaries: np.ndarray  # The challenge's format: 0 = membrane


def segment(
    raw: np.ndarray,
    model: str | Path,
    *,
    voxel_size: VoxelSize,
    membranes: np.ndarray | None = None,
    bias: float = MulticutConfig().bias,
    device: str = HardwareConfig().device,
) -> Segmentation:
    """Segment raw (z, y, x), whose voxels measure `voxel_size` nanometres along those axes.

    Given `membranes`, the network is skipped. A `bias` above 0.5 favours splits over merges.
    """
    values = {
        "model": model,
        "volumes": {"raw": {"raw": "raw"}},
        "voxel_size_nm": voxel_size,
        "multicut": {"bias": bias},
        "hardware": {"device": device},
    }
    config = parse_config(values, "steercut.segment")
    trained = load_model(Path(model).expanduser())
    trained.check_voxel_size(config.voxel_size_nm)
    forests = trained.forests
    raw = checks.checked_raw(np.asarray(raw), "raw")

    if membranes is None:
        from steercut.membranes import predict_with_model  # PyTorch takes a second to import.

        membranes = predict_with_model(trained, raw, config.prediction, config.hardware)
    else:
        membranes = checks.membrane_probabilities(np.array(membranes, ndmin=3, copy=None), "membranes")
        checks.require_same_shape(membranes, "membranes", raw, "raw")

    superpixels = oversegment(membranes, config.voxel_size_nm, trained.edges.watershed)
    table = describe_edges(superpixels, membranes, raw, config.voxel_size_nm)
    local = judge_local_edges(table, forests)
    solution = group_superpixels(
        table.n_nodes, local, judge_lifted_edges(table, local, forests), config.multicut
    )
    neurons = paint_neurons(superpixels, solution.labels)
    return Segmentation(
        membranes=membranes, superpixels=superpixels, neurons=neurons, boundaries=draw_boundaries(neurons)
    )
