"""Work out from a config which volumes there are, and where everything goes."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from steercut.config import FIXED_BY_A_MODEL, Config, VolumeConfig
from steercut.data.isbi2012 import FILES
from steercut.errors import InputError
from steercut.files import write_text
from steercut.model import load_model
from steercut.volumes import require_file

NETWORK, FORESTS, HELD_OUT, TEST = "train-network", "train-forests", "held-out", "test"
RESERVED = {NETWORK, FORESTS, HELD_OUT, "data", "logs", "work"}


class Plan:
    def __init__(self, config: Config) -> None:
        self.config = config
        # Relative, so that Snakemake's records still fit when the folder has moved.
        self.output = output = Path(os.path.relpath(config.output.resolve()))
        self.work, self.logs = output / "work", output / "logs"
        folder = config.data_folder or output / "data"
        self.dataset_files = [folder / name for name in FILES]
        self.made_files = self.dataset_files if config.dataset and not config.data_folder else []
        self.volumes = self._built_in_volumes()
        if taken := sorted((RESERVED | set(self.volumes)) & set(config.volumes)):
            raise InputError(f"volumes: the name '{taken[0]}' is in use by steercut. Choose another.")
        self.volumes |= config.volumes
        self.segmented = [name for name in self.volumes if name not in (NETWORK, FORESTS)]
        self.scored = [name for name in self.segmented if self.volumes[name].labels]
        self.blocks = range(config.blocks)

        self.model = config.model or config.model_output or output / "model.safetensors"
        self.network = config.model or self.work / "network.safetensors"
        self.watershed = config.watershed
        if config.model:
            model = load_model(config.model)
            model.check_voxel_size(config.voxel_size_nm)
            self.watershed = model.edges.watershed

        # The results of a lone volume need no folder of their own, and so no wildcard.
        is_lone = config.model and len(self.segmented) == 1
        self.result_volume = self.segmented[0] if is_lone else "{volume}"
        self.results = output if is_lone else output / "{volume}"
        self._check_files()

    def _built_in_volumes(self) -> dict[str, VolumeConfig]:
        config, volumes = self.config, {}
        volume = VolumeConfig.model_construct  # Validation would make the paths absolute.
        raw, labels, test_raw, test_labels = self.dataset_files
        if config.train:
            raw, labels = config.train.raw, config.train.labels
        if not config.model:
            for name, (_, sections) in zip((NETWORK, FORESTS, HELD_OUT), config.split, strict=True):
                if sections:
                    volumes[name] = volume(raw=raw, labels=labels, sections=sections)
        if config.dataset:
            has_labels = self.made_files or test_labels.exists()
            volumes[TEST] = volume(raw=test_raw, labels=test_labels if has_labels else None)
        return volumes

    def _check_files(self) -> None:
        faults = []
        results = {path.resolve() for name in self.segmented for path in self.result_files(name).values()}
        results.add(self.model.resolve())
        for path in dict.fromkeys(path for name in self.volumes for path in self.files(name)):
            try:
                if path not in self.made_files:
                    require_file(path)
                if path.resolve() in results:
                    raise InputError(f"{path}: a result would replace this input. Choose another output.")
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError("\n".join(faults))

    def files(self, name: str) -> list[Path]:
        volume = self.volumes[name]
        return [path for path in (volume.raw, volume.labels, volume.membranes) if path]

    def result_files(self, name: str) -> dict[str, Path]:
        folder = Path(str(self.results).format(volume=name))
        return {kind: folder / f"{kind}.tif" for kind in ("membranes", "neurons", "boundaries")}

    def signature(self, *paths: Path | None) -> list[tuple[int, int]]:
        """Tell a replaced input from its predecessor, even if it is the older of the two."""
        stats = (path.stat() for path in paths if path and path not in self.made_files)
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]

    def settings(self, *keys: str) -> dict[str, Any]:
        """A rule's params: Snakemake reruns it when they change, and its job sees no others."""
        config = self.config.model_copy(update={"watershed": self.watershed})
        return config.model_dump(mode="json", include=set(keys))

    @property
    def volume_pattern(self) -> str:
        return "|".join(map(re.escape, self.volumes))

    @property
    def trained_on(self) -> str:
        source, split = self.config.dataset or self.volumes[NETWORK].raw.name, self.config.split
        return "{} (network: sections {}-{}, forests: {}-{})".format(source, *split.network, *split.forests)

    @property
    def first_sections(self) -> dict[str, int]:
        return {name: (self.volumes[name].sections or (0, 0))[0] for name in self.segmented}

    def save_config(self) -> None:
        values = self.config.model_dump(
            mode="json", exclude=set(FIXED_BY_A_MODEL) if self.config.model else None
        )
        write_text(self.output / "resolved-config.yaml", yaml.safe_dump(values, sort_keys=False))
