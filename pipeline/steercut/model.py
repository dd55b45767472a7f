"""A model is one safetensors file: arrays, and a JSON header that describes them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from steercut import __version__
from steercut.config import ForestConfig, NetworkConfig, Settings, TrainingConfig, VoxelSize, WatershedConfig
from steercut.errors import InputError
from steercut.files import whole_or_not_at_all

if TYPE_CHECKING:
    from steercut.costs.edge_costs import Forests

FORMAT_VERSION = 1
PIXEL_SIZE_TOLERANCE = 1.2


class Epoch(Settings):
    step: int
    loss: float
    v_rand: float
    v_info: float


class Network(Settings):
    """`training` and `seed` replay the run, also one that a time budget ended."""

    config: NetworkConfig
    normalisation: Literal["standardise each section"] = "standardise each section"
    halo_px: int
    training: TrainingConfig
    seed: int
    epochs: list[Epoch]


class Edges(Settings):
    """How the forests were fitted, and to which superpixels."""

    watershed: WatershedConfig
    config: ForestConfig
    largest_z_overlap_nm2: float
    local_per_lifted_edge: float


class Header(Settings):
    format_version: int = FORMAT_VERSION
    made_by: str
    trained_on: str
    voxel_size_nm: VoxelSize
    network: Network
    edges: Edges | None = None  # Absent between training the network and fitting the forests.


@dataclass(frozen=True)
class Model:
    header: Header
    arrays: dict[str, np.ndarray]

    def part(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return self.part("network/")

    @property
    def edges(self) -> Edges:
        if self.header.edges is None:
            raise InputError("This file holds a network but no forests. Use the run's model.safetensors.")
        return self.header.edges

    @property
    def forests(self) -> "Forests":
        from steercut.costs.edge_costs import Forests  # Reading a header should not load numba.
        from steercut.costs.forest import Forest

        constants = {name: value for name, value in self.edges if name != "watershed"}
        trees = {kind: Forest(**self.part(f"{kind}/")) for kind in ("local", "z", "lifted")}
        if not all(forest.is_sound() for forest in trees.values()):
            raise InputError("The model's forests are damaged. Copy the file again, or train anew.")
        return Forests(trees=trees, **constants)

    def with_forests(self, forests: "Forests", watershed: WatershedConfig) -> "Model":
        edges = Edges(watershed=watershed, **{k: v for k, v in vars(forests).items() if k != "trees"})
        tables = {
            f"{kind}/{k}": v for kind, trees in forests.trees.items() for k, v in trees._asdict().items()
        }
        return Model(self.header.model_copy(update={"edges": edges}), self.arrays | tables)

    def check_voxel_size(self, voxel_size_nm: VoxelSize) -> None:
        ratios = np.divide(voxel_size_nm, self.header.voxel_size_nm)[1:]
        if max(*ratios, *1 / ratios) > PIXEL_SIZE_TOLERANCE:
            raise InputError(
                f"The voxel size is {voxel_size_nm} nm (z, y, x), but the model was trained at "
                f"{self.header.voxel_size_nm}. Resample the sections to within 20% of that, or train on them."
            )


def network_model(
    network: Network, arrays: dict[str, np.ndarray], voxel_size_nm: VoxelSize, trained_on: str
) -> Model:
    made_by = f"steercut {__version__}"
    return Model(
        Header(made_by=made_by, trained_on=trained_on, voxel_size_nm=voxel_size_nm, network=network), arrays
    )


def save_model(path: Path, model: Model) -> None:
    arrays = {name: array.copy(order="C") for name, array in model.arrays.items()}
    with whole_or_not_at_all(path) as partial:
        partial.write_bytes(save(arrays, {"steercut": model.header.model_dump_json()}))


def load_model(path: Path) -> Model:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["steercut"])
            if (version := header["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path}: the model has format {version}. Upgrade steercut to open it.")
            names = file.keys()
            return Model(Header.model_validate(header), {name: file.get_tensor(name) for name in names})
    except (OSError, SafetensorError, KeyError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(
            f"{path}: not a steercut model ({error}). Give a file that training wrote."
        ) from None
