"""Fetch or generate a data set; check users' files and bring them into chunked storage."""

from pathlib import Path

import numpy as np

from steercut import checks
from steercut.config import PhantomConfig, VolumeConfig
from steercut.data import isbi2012
from steercut.errors import InputError
from steercut.files import whole_or_not_at_all
from steercut.volumes import read_volume, write_volume
from steercut.workflow.runtime import Job
from steercut.workflow.storage import load_volume, save_volumes


def download(job: Job) -> None:
    files = isbi2012.download(job.params.download_url, Path(job.params.download_folder))
    for path in map(Path, job.output):
        with whole_or_not_at_all(path) as partial:
            partial.write_bytes(files[path.name])


def phantom(job: Job) -> None:
    from steercut.data.phantom import make_phantom

    config = PhantomConfig(**job.params.phantom)
    train, test = (make_phantom(config.sections, config.size_px, seed) for seed in (0, 1))
    for path, volume in zip(job.output, (*train, *test), strict=True):
        write_volume(Path(path), volume, job.params.voxel_size_nm)


def ingest(job: Job) -> None:
    volume = VolumeConfig(**job.params.volume)
    raw = checks.checked_raw(read_volume(volume.raw), volume.raw)
    first, last = volume.sections or (0, len(raw) - 1)
    if last >= len(raw):
        raise InputError(
            f"{volume.raw}: it has sections 0 to {len(raw) - 1}, but the config asks for {first} to {last}. "
            "Change split, or the volume's sections."
        )
    if job.params.blocks > last - first + 1:
        raise InputError(
            f"{volume.raw}: sections {first} to {last} cannot fill {job.params.blocks} blocks. Lower blocks."
        )

    def read_beside_raw(path: Path) -> np.ndarray:
        other = read_volume(path)
        checks.require_same_shape(other, path, raw, volume.raw)
        return other[first : last + 1]

    arrays = {"raw": raw[first : last + 1]}
    if volume.labels:
        arrays["is_membrane"] = checks.membrane_mask(read_beside_raw(volume.labels), volume.labels)
    if volume.membranes:
        arrays["membranes"] = checks.membrane_probabilities(
            read_beside_raw(volume.membranes), volume.membranes
        )
    save_volumes(job.output[0], **arrays)


def given_membranes(job: Job) -> None:
    save_volumes(job.output[0], membranes=load_volume(job.input.volume, "membranes", job.params.block))
