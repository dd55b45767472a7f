"""Intermediate results: volumes as chunked Zarr, tables as safetensors."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import zarr
from safetensors.numpy import load_file, save_file
from zarr.codecs import BloscCodec

from steercut.files import whole_or_not_at_all

CHUNK = (4, 512, 512)
Table = TypeVar("Table")


def save_volumes(path: str, **volumes: np.ndarray) -> None:
    with whole_or_not_at_all(Path(path)) as partial:
        group = zarr.create_group(partial)
        for name, volume in volumes.items():
            group.create_array(
                name,
                data=volume,
                chunks=tuple(map(min, CHUNK, volume.shape)),
                compressors=BloscCodec(cname="lz4"),
                config={"write_empty_chunks": True},
            )


def load_volume(path: str, name: str, block: tuple[int, int] = (0, 1)) -> np.ndarray:
    """Read slab i of n along z, for `block` = (i, n)."""
    array = zarr.open_array(Path(path) / name, mode="r")
    index, count = block
    return np.asarray(array[index * array.shape[0] // count : (index + 1) * array.shape[0] // count])


def has_volume(path: str, name: str) -> bool:
    return (Path(path) / name).exists()


def load_blocks(
    paths: Iterable[str], name: str, join: Callable[[list[np.ndarray]], np.ndarray] = np.concatenate
) -> np.ndarray:
    return join([load_volume(path, name) for path in paths])


def save_table(path: str, table: Any) -> None:
    """Save a dataclass of arrays and numbers."""
    with whole_or_not_at_all(Path(path)) as partial:
        save_file({name: np.asarray(value, order="C") for name, value in vars(table).items()}, partial)


def load_table(path: str, kind: Callable[..., Table]) -> Table:
    return kind(**{name: array if array.ndim else array.item() for name, array in load_file(path).items()})
