"""Time the commands, start-up included, and check what precision and tiling do to a trained model.

python scripts/benchmark_interfaces.py ISBI_FOLDER MODEL
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

import steercut
from steercut.config import HardwareConfig, PredictionConfig
from steercut.membranes import predict_with_model
from steercut.model import load_model
from steercut.volumes import read_volume, write_volume

VOXEL_SIZE = (50, 4, 4)
THESIS_NETWORK = "network={fields: [12, 24, 48, 48, 48], kernel_size: 7, input_kernel_size: 11, dropout: 0.4}"
THESIS_CROPS = "training={steps: 12, batch_size: 1, augmentation: {crop_px: 256, mirror_px: 32}}"


def run(label: str, *arguments: object) -> str:
    started = time.perf_counter()
    command = [str(Path(sys.executable).with_name("steercut")), *map(str, arguments)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    print(f"{label}: {time.perf_counter() - started:.1f} s", flush=True)
    return printed


def check_prediction(model_path: Path, raw: np.ndarray, labels: np.ndarray) -> None:
    model, float32 = load_model(model_path), HardwareConfig(precision="float32")
    whole = predict_with_model(model, raw, PredictionConfig(), float32)
    reduced = predict_with_model(model, raw, PredictionConfig(), HardwareConfig(precision="bfloat16"))
    for name, membranes in (("float32", whole), ("bfloat16", reduced)):
        final = steercut.segment(raw, model_path, voxel_size=VOXEL_SIZE, membranes=membranes).boundaries
        alone, after = (steercut.score(labels, proposal).v_rand for proposal in (1 - membranes, final))
        print(f"V_Rand in {name}: network alone {alone:.5f}, after the multicut {after:.5f}")

    large = np.pad(raw[:1], [(0, 0), (0, 768), (0, 768)], "symmetric")
    whole = predict_with_model(model, large, PredictionConfig(tile_px=2048), float32)
    for halo in ("measured", "full"):
        tiled = predict_with_model(model, large, PredictionConfig(tile_px=256, halo_px=halo), float32)
        print(f"Tiles with the {halo} halo move probabilities by at most {np.abs(tiled - whole).max():.1e}")


def main(isbi: Path, model: Path) -> None:
    raw, labels = (read_volume(isbi / f"train-{kind}.tif") for kind in ("volume", "labels"))
    check_prediction(model, raw[25:], labels[25:])
    for name, work in {
        "steercut.segment, 30 sections": lambda: steercut.segment(raw, model, voxel_size=VOXEL_SIZE),
        "steercut.score, 30 grey sections": lambda: steercut.score(labels, raw / 255),
    }.items():
        started = time.perf_counter()
        work()
        print(f"{name}: {time.perf_counter() - started:.1f} s")

    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), ("--voxel-size", *VOXEL_SIZE)
        crops = {
            "one": raw[:1],
            "grey": (raw / 255).astype(np.float32),
            "raw": raw[:4, :256, :256],
            "labels": labels[:4, :256, :256],
        }
        for name, volume in crops.items():
            write_volume(folder / f"{name}.tif", volume, VOXEL_SIZE)
        run("--help", "--help")
        run("score, 30 grey sections", "score", isbi / "train-labels.tif", folder / "grey.tif")
        run("segment, 1 section", "segment", folder / "one.tif", "-o", folder / "a", "--model", model, *size)
        whole = ("segment", isbi / "train-volume.tif", "--model", model, *size)
        run("segment, 30 sections", *whole, "-o", folder / "b")
        run("the same with a new bias", *whole, "-o", folder / "b", "--bias", 0.6)
        run(
            "the same from given membranes",
            *whole,
            "-o",
            folder / "c",
            "--membranes",
            folder / "b/membranes.tif",
        )

        # Twelve steps teach it nothing, so this stops before the forests.
        printed = run(
            "train, the thesis's network, 12 steps",
            *("train", folder / "raw.tif", folder / "labels.tif", "-o", folder / "m", *size),
            *("--until", "predict", "--config", THESIS_NETWORK, THESIS_CROPS),
        )
        print("  per step:", re.findall(r"([\d.]+ s) each", printed)[0])
        print(
            "  predicting two 320 px sections:",
            (folder / "m.run/logs/train-forests/predict-0.log").read_text(),
        )


if __name__ == "__main__":
    typer.run(main)
