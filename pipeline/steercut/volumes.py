"""Read and write users' volumes, as (z, y, x)."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import tifffile

from steercut.config import VoxelSize
from steercut.errors import InputError
from steercut.files import whole_or_not_at_all

CLASSIC_TIFF_BYTES = 2**32 - 2**25  # Leaves room for the tags.


def require_file(path: Path) -> None:
    if not path.is_file():
        fact = "this is a folder" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {fact}. Give the path of a TIFF stack.")


def read_volume(path: Path) -> np.ndarray:
    require_file(path)
    try:
        with _logged_errors_raised(), tifffile.TiffFile(path) as tiff:
            parts = [(series.axes, series.asarray()) for series in tiff.series]
            if not parts:
                raise ValueError("it holds no image")
    except Exception as error:  # Each codec has its own kind of error.
        raise InputError(
            f"{path}: not a whole TIFF file ({error}). Copy it again, or save it as a TIFF stack."
        ) from None
    stacks = [_as_grey_stack(array, axes, path) for axes, array in parts]
    if len({(stack.shape[1:], stack.dtype) for stack in stacks}) > 1:
        raise InputError(f"{path}: its images differ in size or type. Save just the stack.")
    return stacks[0] if len(stacks) == 1 else np.concatenate(stacks)


@contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """tifffile logs a broken chain of pages and returns the part that it could read."""
    handler, thread = BufferingHandler(capacity=2**30), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.ERROR)
    tifffile.logger().addHandler(handler)
    try:
        yield
    finally:
        tifffile.logger().removeHandler(handler)
    if handler.buffer:
        raise ValueError(handler.buffer[0].getMessage())


def _as_grey_stack(array: np.ndarray, axes: str, path: Path) -> np.ndarray:
    if "S" in axes:
        colours = np.moveaxis(array, axes.index("S"), 0)[:3]
        if (colours != colours[0]).any():
            raise InputError(
                f"{path}: the image is stored in colour (axes {axes}, shape {array.shape}). "
                "Save it as a grey stack; from tifffile, with photometric='minisblack'."
            )
        array = colours[0]
    if sum(size > 1 for size in array.shape[:-2]) > 1:
        raise InputError(f"{path}: it has axes {axes} of shape {array.shape}. Save one channel's stack.")
    return array.reshape(-1, *array.shape[-2:])


def write_volume(path: Path, volume: np.ndarray, voxel_size_nm: VoxelSize) -> None:
    """Write a TIFF stack with its voxel size: as ImageJ's where that has the type, else as OME."""
    z, y, x = voxel_size_nm
    with whole_or_not_at_all(path) as partial:
        if volume.dtype == np.float32 and volume.nbytes < CLASSIC_TIFF_BYTES:
            metadata = {"axes": "ZYX", "unit": "nm", "spacing": z}
            tifffile.imwrite(partial, volume, imagej=True, resolution=(1 / x, 1 / y), metadata=metadata)
            return
        sizes = {f"PhysicalSize{axis}": nm for axis, nm in zip("ZYX", voxel_size_nm, strict=True)}
        metadata = {"axes": "ZYX", **sizes, **{f"{key}Unit": "nm" for key in sizes}}
        is_big = volume.nbytes >= CLASSIC_TIFF_BYTES
        tifffile.imwrite(
            partial, volume, ome=True, bigtiff=is_big, photometric="minisblack", metadata=metadata
        )
