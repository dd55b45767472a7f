"""What blocks do to a result, and what a large volume takes. docs/large-volumes.md has the commands."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import typer
import zarr

import steercut
from folds import VOXEL_SIZE
from peers import command
from steercut.volumes import read_volume

app = typer.Typer(add_completion=False)
FAST = "isbi2012-fast"


def segment(
    raw: Path, output: Path, *options: object, size: tuple[int, ...] = VOXEL_SIZE
) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of the process, which holds all jobs that run at once."""
    started = time.perf_counter()
    words = command("segment", raw, "-o", output, "--model", FAST, "--voxel-size", *size, *options)
    _, status, usage = os.wait4(subprocess.Popen(words).pid, 0)
    if status:
        raise SystemExit(f"{raw} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def boundary_share_on_faces(ids: np.ndarray, block_shape: list[int]) -> list[str]:
    """For each axis, the share of voxel pairs that differ across block faces, and near them."""
    cells = []
    for axis, step in enumerate(block_shape):
        shares = np.moveaxis(np.diff(ids, axis=axis) != 0, axis, 0).mean(axis=(1, 2))
        faces = np.arange(step - 1, len(shares), step)
        near = (faces[:, None] + [-3, -2, -1, 1, 2, 3]).clip(0, len(shares) - 1)
        cells.append(f"{'zyx'[axis]}: {shares[faces].mean():.4f} on faces, {shares[near].mean():.4f} near")
    return cells


@app.command()
def seams(data: Path) -> None:
    """Real stacks in eight blocks against one, with the multicut whole and in parts."""
    with tempfile.TemporaryDirectory() as name:
        folder, test = Path(name), data / "isbi2012/test-volume.tif"
        gala = data / "gala-fib/train-image.h5", ("--membranes", data / "gala-fib/train-p1.lzf.h5")
        for raw, options, size, shape in (
            (test, (), VOXEL_SIZE, [15, 256, 256]),
            (*gala, (10, 10, 10), [25, 50, 100]),
        ):
            segment(raw, one := folder / f"one-{raw.stem}", *options, size=size)
            for parts in ({}, {"voxels_per_job": 1}):
                settings = f"blocks={json.dumps({'shape': shape})}", f"multicut={json.dumps(parts)}"
                segment(raw, many := folder / f"many-{raw.stem}", *options, "--config", *settings, size=size)
                errors = steercut.score(
                    one / "neurons.tif", neurons := read_volume(many / "neurons.tif")
                ).in_3d
                assert errors is not None
                print(
                    raw.name,
                    parts,
                    f"{errors.variation_of_information:.4f} bits",
                    *boundary_share_on_faces(neurons, shape),
                    sep=" | ",
                )


def mirrored(array: np.ndarray, shape: tuple[int, int, int], path: Path) -> Path:
    if not path.exists():
        stored = zarr.create_array(
            path, shape=shape, dtype=array.dtype, chunks=(1, 512, 512), compressors=None
        )
        z, y, x = (
            np.pad(np.arange(have), (0, want - have), "symmetric")
            for have, want in zip(array.shape, shape, strict=True)
        )
        for index, source in enumerate(z):
            stored[index] = array[source][y][:, x]
    return path


@app.command()
def scale(data: Path, folder: Path, depth: int = 200, side: int = 2048, network: bool = False) -> None:
    """The test stack, and a larger one made by mirroring it, from given membranes or with the network."""
    path = data / "isbi2012/test-volume.tif"
    raw, shape = read_volume(path), (depth, side, side)
    folder.mkdir(parents=True, exist_ok=True)
    membranes = steercut.segment(raw, FAST, voxel_size=VOXEL_SIZE).membranes
    for size in (raw.shape, shape):
        name = "x".join(map(str, size))
        given = (
            () if network else ("--membranes", mirrored(membranes, size, folder / f"membranes-{name}.zarr"))
        )
        output = Path(tempfile.mkdtemp(dir=folder, prefix=f"out-{name}-"))
        seconds, gigabytes = segment(mirrored(raw, size, folder / f"raw-{name}.zarr"), output, *given)
        stages: dict[str, float] = defaultdict(float)
        for log in output.glob("logs/**/*.log"):
            stages[log.stem.split("-")[0]] += float(re.findall(r"Finished in ([\d.]+)", log.read_text())[-1])
        print(f"{name}: {seconds:.1f} s, {1e9 * seconds / np.prod(size):.0f} ns a voxel, {gigabytes:.1f} GB")
        print(
            "  seconds in jobs:", ", ".join(f"{stage} {total:.1f}" for stage, total in sorted(stages.items()))
        )


if __name__ == "__main__":
    app()
