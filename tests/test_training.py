import copy
import io
import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from sfcnn import SteerableUNet
from steercut import InputError
from steercut.config import AugmentationConfig, HardwareConfig, NetworkConfig, TrainingConfig
from steercut.training import schedule
from steercut.training.augmentation import draw_batch
from steercut.training.trainer import Labelled, Trainer, add_elastic_net_gradient


def trainer(phantom, seed=0, **settings):
    raw, labels = (stack[:, :48, :48] for stack in phantom)
    config = TrainingConfig(**{"steps": 12, "steps_per_epoch": 5, "augmentation": {"crop_px": 32}} | settings)
    data = Labelled(raw[:4], labels[:4] == 0), Labelled(raw[4:], labels[4:] == 0)
    return Trainer(
        *data, NetworkConfig(fields=(2, 2), dropout=0.2), config, HardwareConfig(device="cpu"), seed
    )


def finish(run):
    while not run.done:
        run.step()
    return run


def same_weights(a, b):
    return all(map(torch.equal, a.network.state_dict().values(), b.network.state_dict().values()))


def test_a_resumed_run_equals_an_uninterrupted_one(phantom):
    stopped, resumed, saved = trainer(phantom), trainer(phantom), io.BytesIO()
    for _ in range(7):
        stopped.step()
    torch.save(stopped.state_dict(), saved)
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    whole = finish(trainer(phantom))
    assert same_weights(finish(resumed), whole)
    assert resumed.progress.epochs == whole.progress.epochs
    assert not same_weights(finish(trainer(phantom, seed=1)), whole)


def test_a_time_budget_records_the_steps_that_replay_it(phantom, monkeypatch):
    ticks = itertools.accumulate(itertools.cycle([0.5, 3.0, 0.5, 1.0, 0.5, 2.0]))
    monkeypatch.setattr("steercut.training.trainer.time.perf_counter", lambda: next(ticks))
    timed = finish(trainer(phantom, steps=1000, minutes=0.5))
    monkeypatch.undo()
    assert 25 < timed.progress.seconds < 35
    assert same_weights(finish(trainer(phantom, steps=timed.progress.step)), timed)
    assert timed.result()[0].training.steps == timed.progress.step


def test_the_best_validated_weights_are_kept(phantom):
    run, weights = trainer(phantom, steps=20, steps_per_epoch=2, learning_rate=0.3), {}
    while not run.done:
        if epoch := run.step():
            weights[epoch.v_rand] = copy.deepcopy(run.network.state_dict())
    arrays = run.result()[1]
    assert all(
        np.array_equal(arrays[f"network/{name}"], kept) for name, kept in weights[max(weights)].items()
    )


def test_a_non_finite_loss_stops_training(phantom):
    with pytest.raises(InputError, match=r"Lower training\.learning_rate"):
        finish(trainer(phantom, learning_rate=1e30))


def test_schedules():
    thesis = TrainingConfig(learning_rate=0.05, schedule="exponential", steps_per_epoch=10)
    assert [schedule.learning_rate(step, 99, thesis) for step in (0, 9, 25)] == pytest.approx(
        [0.05, 0.05, 0.036125]
    )
    ours = TrainingConfig(learning_rate=1)
    assert [schedule.learning_rate(step, 1000, ours) for step in (24, 300, 800)] == pytest.approx(
        [0.5, 1, 0.5]
    )


def test_the_penalty_gradient_matches_autograd():
    network = SteerableUNet((2,), 4, 3, 3)
    steerable = [p for name, p in network.named_parameters() if name.endswith("conv.weight")]
    head = [p for name, p in network.head.named_parameters() if name.endswith("weight")]
    groups = [(0.3, steerable), (0.02, head)]
    expected = torch.autograd.grad(
        sum(s * (w.abs() + w**2).sum() for s, ws in groups for w in ws), steerable + head
    )
    for weight in steerable + head:
        weight.grad = torch.zeros_like(weight)
    add_elastic_net_gradient(network, TrainingConfig(steerable_penalty=0.3, head_penalty=0.02))
    torch.testing.assert_close([weight.grad for weight in steerable + head], list(expected))


def test_rigid_crops_are_the_eight_symmetries_of_the_mirrored_crop():
    torch.manual_seed(0)
    section = torch.rand(1, 1, 16, 16)
    config = AugmentationConfig(crop_px=16, mirror_px=4, elastic_px=0, any_angle=False, scale=0, intensity=0)
    images, targets = draw_batch(section.expand(1, 2, 16, 16), 60, config)
    padded = pad(section, (4,) * 4, mode="reflect")[0, 0]
    symmetries = torch.stack([image.rot90(k) for image in (padded, padded.T) for k in range(4)])
    error, which = (images - symmetries).abs().amax((2, 3)).min(dim=1)
    assert error.max() < 1e-4
    assert len(which.unique()) == 8
    torch.testing.assert_close(targets, images[..., 4:-4, 4:-4], atol=1e-4, rtol=0)


def test_images_and_targets_deform_together():
    sections = torch.rand(3, 1, 70, 90).expand(3, 2, 70, 90)
    images, targets = draw_batch(sections, 4, AugmentationConfig(crop_px=64, intensity=0))
    torch.testing.assert_close(images.clamp(0, 1), targets)


def test_training_and_prediction_import_without_the_workflows_libraries():
    heavy = {"snakemake", "bioimage_cpp", "zarr", "sklearn"}
    code = f"import sys, steercut.training.trainer; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
