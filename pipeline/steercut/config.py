"""Every setting and its default. docs/configuration.md describes them for users."""

import difflib
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from steercut.errors import InputError


def _ordered(sections: tuple[int, int]) -> tuple[int, int]:
    if sections[0] > sections[1]:
        raise ValueError("give the first section, then the last")
    return sections


def _anchored(path: Path) -> Path:
    """The workflow runs inside its output folder, so relative paths are settled first."""
    if {"{", "}"} & set(str(path)):
        raise ValueError("Snakemake reads braces as wildcards; choose a path without them")
    return path.expanduser().absolute()


Sections = Annotated[tuple[NonNegativeInt, NonNegativeInt], AfterValidator(_ordered)]
UserPath = Annotated[Path, AfterValidator(_anchored)]
VoxelSize = tuple[PositiveFloat, PositiveFloat, PositiveFloat]
Share = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(gt=0, lt=1)]
# Snakemake's --config gives nested numbers as text, which a Literal would refuse.
KernelSize = Annotated[Literal[3, 5, 7, 9, 11], BeforeValidator(TypeAdapter(int).validate_python)]

FIXED_BY_A_MODEL = frozenset({"model_output", "split", "network", "training", "watershed", "forests"})


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and (unknown := [k for k in values if k not in cls.model_fields]):
            nearest = (difflib.get_close_matches(str(k), cls.model_fields, 1, 0)[0] for k in unknown)
            pairs = zip(unknown, nearest, strict=True)
            raise ValueError(" ".join(f"unknown key '{a}'; did you mean '{b}'?" for a, b in pairs))
        return {} if values is None else values  # YAML reads a heading with nothing under it as null.


class HardwareConfig(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class PhantomConfig(Settings):
    sections: PositiveInt = 16
    size_px: int = Field(default=192, ge=32)


class SplitConfig(Settings):
    """Which sections serve what: first and last, counted from 0."""

    network: Sections = (0, 19)
    forests: Sections = (20, 24)
    held_out: Sections | None = (25, 29)

    @model_validator(mode="after")
    def _disjoint(self) -> Self:
        for (a, first), (b, second) in combinations(((k, v) for k, v in self if v), 2):
            if max(first[0], second[0]) <= min(first[1], second[1]):
                raise ValueError(f"{a} and {b} share sections; give each its own")
        if self.forests[0] == self.forests[1]:
            raise ValueError("forests needs two sections or more, to learn what continues in z")
        return self


class VolumeConfig(Settings):
    raw: UserPath
    labels: UserPath | None = None
    membranes: UserPath | None = None
    sections: Sections | None = None


class LabelledConfig(Settings):
    raw: UserPath
    labels: UserPath


class NetworkConfig(Settings):
    fields: tuple[PositiveInt, ...] = Field(default=(4, 6, 8, 12, 16), min_length=1)
    orientations: PositiveInt = 17
    kernel_size: KernelSize = 5
    input_kernel_size: KernelSize = 7
    dropout: Share = 0.0


class AugmentationConfig(Settings):
    crop_px: int = Field(default=192, ge=16)
    mirror_px: NonNegativeInt = 0
    elastic_px: NonNegativeFloat = 4.0
    any_angle: bool = True
    scale: Share = 0.15
    intensity: Share = 0.2


class TrainingConfig(Settings):
    steps: PositiveInt = 6000
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 2
    steps_per_epoch: PositiveInt = 500
    learning_rate: PositiveFloat = 5e-3
    schedule: Literal["trapezoid", "exponential"] = "trapezoid"
    decay_per_epoch: Probability = 0.85
    steerable_penalty: NonNegativeFloat = 1e-7
    head_penalty: NonNegativeFloat = 1e-8
    augmentation: AugmentationConfig = AugmentationConfig()


class PredictionConfig(Settings):
    mirror_px: NonNegativeInt = 32
    tile_px: PositiveInt = 1024
    halo_px: NonNegativeInt | Literal["measured", "full"] = "measured"


class WatershedConfig(Settings):
    threshold: Probability = 0.5
    seed_sigma_nm: PositiveFloat = 8.0
    flood: Literal["membranes", "distance"] = "membranes"
    flood_sigma_nm: PositiveFloat = 6.0


class ForestConfig(Settings):
    trees: PositiveInt = 200
    z_trees: PositiveInt = 50
    z_weight: NonNegativeFloat = 0.5
    z_area_power: NonNegativeFloat = 0.5
    lifted_trees: PositiveInt = 32
    lifted_distance: int = Field(default=2, ge=2, le=4)


class MulticutConfig(Settings):
    bias: Probability = 0.5
    lifted_weight: NonNegativeFloat = 0.1
    exact: bool = False
    time_limit_s: PositiveFloat | None = None


class Config(Settings):
    output: UserPath = Path("results")
    dataset: Literal["phantom", "isbi2012"] | None = None
    data_folder: UserPath | None = None
    download_url: str = "https://downloads.imagej.net/ISBI-2012-challenge.zip"
    download_folder: UserPath = Path("data")
    phantom: PhantomConfig = PhantomConfig()
    train: LabelledConfig | None = None
    model: UserPath | None = None
    model_output: UserPath | None = None
    volumes: dict[Annotated[str, Field(pattern=r"^\w[\w -]*$")], VolumeConfig] = {}
    voxel_size_nm: VoxelSize
    split: SplitConfig = SplitConfig()
    seed: int = Field(default=0, ge=0, lt=2**32)
    blocks: PositiveInt = 1
    hardware: HardwareConfig = HardwareConfig()
    network: NetworkConfig = NetworkConfig()
    training: TrainingConfig = TrainingConfig()
    prediction: PredictionConfig = PredictionConfig()
    watershed: WatershedConfig = WatershedConfig()
    forests: ForestConfig = ForestConfig()
    multicut: MulticutConfig = MulticutConfig()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if [self.dataset, self.train, self.model].count(None) != 2:
            raise ValueError("set exactly one of dataset, train and model")
        if self.data_folder and self.dataset != "isbi2012":
            raise ValueError("data_folder holds the challenge's files; use it with dataset: isbi2012")
        if self.model and not self.volumes:
            raise ValueError("there is nothing to segment; list at least one entry under volumes")
        fitted = FIXED_BY_A_MODEL & self.model_fields_set
        if self.model and fitted:
            raise ValueError(f"the model fixes {', '.join(sorted(fitted))}; remove these or train anew")
        return self


def parse_config(values: Mapping[str, Any], source: str) -> Config:
    """Validate `values`, naming `source` and every fault in the error."""
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        faults = (
            (source, ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
            for fault in error.errors()
        )
        raise InputError("\n".join(": ".join(filter(None, parts)) for parts in faults)) from None
