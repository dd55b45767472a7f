import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from scipy.ndimage import gaussian_filter

import steercut as api
from conftest import ROOT, VOXEL_SIZE, command, real, steercut, write_config, write_stack


def rules_run(printed):
    return set(re.findall(r"^(?:local)?rule (\w+):", printed, re.MULTILINE)) - {"all"}


@pytest.fixture
def copy_of_run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


def test_the_run_writes_a_submission_that_scores_as_reported(finished_run):
    results = finished_run / "results"
    submission = tifffile.imread(results / "test" / "boundaries.tif")
    assert (submission.dtype, submission.shape) == (np.float32, (8, 160, 160))
    assert np.unique(submission).tolist() == [0, 1]
    reported = json.loads((results / "test" / "scores.json").read_text())
    assert (
        reported["v_rand"]
        == api.score(tifffile.imread(results / "data" / "test-labels.tif"), submission).v_rand
    )
    assert reported["v_rand"] > max(0.8, 0.1 + reported["superpixels"]["v_rand"])
    assert "place" not in reported
    neurons = tifffile.imread(results / "test" / "neurons.tif")
    assert (neurons[0] == neurons[1]).mean() > 0.5


def test_the_function_and_the_command_equal_the_workflow(finished_run, model_path, tmp_path):
    results = finished_run / "results"
    raw = results / "data" / "test-volume.tif"
    in_memory = api.segment(tifffile.imread(raw), model=model_path, voxel_size=VOXEL_SIZE)
    options = ["--model", model_path, "--voxel-size", *VOXEL_SIZE]
    steercut("segment", raw, "-o", "my résults", *options, cwd=tmp_path)
    steercut("segment", raw, "-o", "given", "--membranes", "my résults/membranes.tif", *options, cwd=tmp_path)
    for folder in (results / "test", tmp_path / "my résults", tmp_path / "given"):
        for name in ("membranes", "neurons", "boundaries"):
            np.testing.assert_array_equal(tifffile.imread(folder / f"{name}.tif"), getattr(in_memory, name))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["given", "my résults"]

    other = results / "data" / "train-volume.tif"
    assert "--overwrite" in steercut("segment", other, "-o", "given", *options, cwd=tmp_path, status=2)
    steercut("segment", other, "-o", "given", "--overwrite", *options, cwd=tmp_path)
    assert not np.array_equal(tifffile.imread(tmp_path / "given" / "neurons.tif"), in_memory.neurons)


def test_train_writes_a_model_that_segments(phantom, tmp_path):
    files = [
        write_stack(tmp_path / name, stack) for name, stack in zip(("r.tif", "l.tif"), phantom, strict=True)
    ]
    arguments = ["train", *files, "-o", "m.safetensors", "--voxel-size", *VOXEL_SIZE]
    steercut(*arguments, "--config", "training={steps: 100, augmentation: {crop_px: 48}}", cwd=tmp_path)
    result = api.segment(phantom[0][:2], tmp_path / "m.safetensors", voxel_size=VOXEL_SIZE)
    assert api.score(phantom[1][:2], result.boundaries).v_rand > 0.8
    assert "--overwrite" in steercut(*arguments, cwd=tmp_path, status=2)


LATE = {"multicut", "export", "score", "report"}
COSTS = LATE | {"forests", "local_costs", "lifted_costs"}


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({}, set()),
        ({"multicut": {"bias": 0.6}}, LATE),
        ({"forests": {"trees": 5}}, COSTS),
        ({"watershed": {"threshold": 0.4}}, COSTS | {"superpixels", "features"}),
        ({"prediction": {"mirror_px": 8}}, COSTS | {"superpixels", "features", "predict"}),
    ],
)
def test_a_setting_reruns_only_what_follows_it(copy_of_run, changes, rules):
    assert rules_run(steercut("run", write_config(copy_of_run, **changes), cwd=copy_of_run)) == rules


def test_a_new_or_replaced_volume_is_segmented_without_retraining(copy_of_run, phantom):
    config = write_config(copy_of_run, volumes={"mine": {"raw": "mine.tif"}})
    for depth in (2, 3):
        os.utime(write_stack(copy_of_run / "mine.tif", phantom[0][:depth]), (0, 0))
        assert not {"train", "forests"} & rules_run(steercut("run", config, cwd=copy_of_run))
        assert len(tifffile.imread(copy_of_run / "results" / "mine" / "neurons.tif")) == depth


def test_a_killed_run_resumes_to_the_same_model(model_path, tmp_path):
    config = write_config(tmp_path)
    with subprocess.Popen(command("run", config), cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("results/work/checkpoint-*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            assert "another run is using this folder" in steercut("run", config, cwd=tmp_path, status=2)
        finally:
            process.kill()
    assert "Resuming at step" in steercut("run", config, cwd=tmp_path)
    assert (tmp_path / "results" / "model.safetensors").read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("train-volume.tif", Path.unlink, "no such file"),
        ("test-volume.tif", lambda path: path.write_bytes(path.read_bytes()[:9000]), "not a whole TIFF"),
        (
            "train-labels.tif",
            lambda path: write_stack(path, tifffile.imread(path)[:, 1:]),
            "its shape is (8, 159, 160)",
        ),
        ("train-labels.tif", lambda path: write_stack(path, tifffile.imread(path) * 0), "one class"),
        (
            "test-volume.tif",
            lambda path: write_stack(path, tifffile.imread(path)[:1]),
            "cannot fill 2 blocks",
        ),
        (
            "train-volume.tif",
            lambda path: write_stack(path, tifffile.imread(path)[:2]),
            "it has sections 0 to 1",
        ),
    ],
)
def test_bad_input_stops_the_run_before_training(finished_run, tmp_path, name, spoil, message):
    spoil(shutil.copytree(finished_run / "results" / "data", tmp_path / "stacks") / name)
    printed = steercut(
        "run", write_config(tmp_path, dataset="isbi2012", data_folder="stacks"), cwd=tmp_path, status=2
    )
    (error,) = re.findall("^Error: .*", printed, re.MULTILINE)
    assert f"stacks/{name}" in error
    assert message in error
    assert "train" not in rules_run(printed)


def test_a_misspelt_key_stops_the_run(tmp_path):
    printed = steercut("run", "demo", "--config", "sed=1", cwd=tmp_path, status=2)
    assert "demo.yaml: unknown key 'sed'; did you mean 'seed'?" in printed


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs").glob("*.yaml")))
def test_each_shipped_config_runs_at_a_reduced_size(name, tmp_path):
    shipped = ROOT / "configs" / f"{name}.yaml"
    levels = len(yaml.safe_load(shipped.read_text())["network"]["fields"])
    smaller = [
        "dataset=phantom",
        "output=out",
        "phantom={sections: 6, size_px: 128}",
        "split={network: [0, 1], forests: [2, 4], held_out: [5, 5]}",
        f"network={{fields: {[4] + [2] * (levels - 1)}}}",
        "training={steps: 100, augmentation: {crop_px: 48, mirror_px: 8}}",
    ]
    snakemake = [Path(sys.executable).with_name("snakemake"), "--cores", "all", "--directory", tmp_path]
    subprocess.run([*snakemake, "--configfile", shipped, "--config", *smaller], cwd=ROOT, check=True)
    scores = json.loads((tmp_path / "out" / "test" / "scores.json").read_text())
    assert scores["v_rand"] > 0.5
    assert (tmp_path / "out" / "report.html").exists()


def test_labels_of_the_official_test_stack_give_a_place(model_path, tmp_path):
    """The labels are a stand-in: the run's own submission, which must then come first."""
    raw = real("isbi2012/test-volume.tif")
    membranes = np.float32(gaussian_filter(tifffile.imread(raw), (0, 3, 3)) < 115)
    own = api.segment(tifffile.imread(raw), model_path, voxel_size=VOXEL_SIZE, membranes=membranes).boundaries
    files = {
        "labels": write_stack(tmp_path / "l.tif", own),
        "membranes": write_stack(tmp_path / "m.tif", membranes),
    }
    volume = {name: str(path) for name, path in (files | {"raw": raw}).items()}
    config = {"model": str(model_path), "voxel_size_nm": list(VOXEL_SIZE), "volumes": {"test": volume}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert "place 1" in steercut("run", "config.yaml", cwd=tmp_path)
    scores = json.loads((tmp_path / "results" / "scores.json").read_text())
    assert scores["every_third_section"]["rand"]["sections"] == scores["rand"]["sections"][1::3]
    assert "1. This run" in (tmp_path / "results" / "report.html").read_text()


def test_the_wheel_carries_rules_profile_and_configs(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        command("run", "demo", "-n"), cwd=tmp_path, env=environment, stderr=subprocess.STDOUT, text=True
    )
    assert str(tmp_path / "site" / "steercut" / "workflow" / "profiles") in printed
    assert {"phantom", "train", "report"} <= rules_run(printed)
    assert (tmp_path / "site" / "steercut" / "report" / "report.html").exists()
