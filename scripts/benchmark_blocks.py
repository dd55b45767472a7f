"""What blocks do to a result, and what a large volume takes. docs/large-volumes.md has the commands."""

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


def boundaries_on_faces(ids: np.ndarray, block_shape: list[int]) -> str:
    """For each axis, the share of the voxel pairs across the middle face that differ."""
    faces = (np.take(ids, [step - 1, step], axis) for axis, step in enumerate(block_shape))
    return " ".join(f"{np.diff(pair, axis=axis).astype(bool).mean():.4f}" for axis, pair in enumerate(faces))


@app.command()
def seams(data: Path) -> None:
    """Real stacks in eight blocks against one; then also with the multicut in parts, or with small tiles."""
    gala = data / "gala-fib/train-image.h5", ("--membranes", data / "gala-fib/train-p1.lzf.h5")
    cases = [
        (data / "isbi2012/test-volume.tif", (), VOXEL_SIZE, [15, 256, 256], 256),
        (*gala, (10, 10, 10), [25, 50, 100], 400),
    ]
    for raw, options, size, shape, tile_px in cases:
        with tempfile.TemporaryDirectory() as name:
            segment(raw, Path(name, "one"), *options, size=size)
            one = read_volume(Path(name, "one/neurons.tif"))
            print(raw.name, "one block", boundaries_on_faces(one, shape), sep=" | ")
            for setting in ("seed=0", "multicut={voxels_per_job: 1}", f"tiles={{side_px: {tile_px}}}"):
                segment(
                    raw,
                    Path(name, "many"),
                    *options,
                    "--config",
                    f"blocks={{shape: {shape}}}",
                    setting,
                    size=size,
                )
                errors = steercut.score(one, many := read_volume(Path(name, "many/neurons.tif"))).in_3d
                assert errors is not None
                bits = f"{errors.variation_of_information:.4f} bits"
                print(raw.name, setting, boundaries_on_faces(many, shape), bits, sep=" | ", flush=True)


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
