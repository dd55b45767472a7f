"""The jobs that need PyTorch."""

import hashlib
import json
import time
from datetime import timedelta
from pathlib import Path

import torch

from steercut.config import HardwareConfig, NetworkConfig, PredictionConfig, TrainingConfig
from steercut.files import whole_or_not_at_all
from steercut.hardware import choose_device, keep_freed_memory
from steercut.membranes import predict_with_model
from steercut.model import load_model, network_model, save_model
from steercut.training.trainer import Labelled, Trainer
from steercut.workflow.runtime import Job
from steercut.workflow.storage import load_volume, save_volumes

CHECKPOINT_SECONDS = 30


def train(job: Job) -> None:
    params, hardware = job.params, _set_up(job)
    training, validation = (
        Labelled(load_volume(path, "raw"), load_volume(path, "is_membrane"))
        for path in (job.input.training, job.input.validation)
    )
    network = NetworkConfig(**params.network)
    trainer = Trainer(training, validation, network, TrainingConfig(**params.training), hardware, params.seed)
    job.say(
        f"Training {sum(p.numel() for p in trainer.network.parameters()):,} coefficients, "
        f"{network.fields[0]} fields x {network.orientations} orientations wide, on {choose_device(hardware)}"
    )

    # Snakemake deletes a rule's outputs before it starts, so the checkpoint is not one of them.
    key = hashlib.sha256(json.dumps([params.network, params.training, params.seed]).encode())
    for array in (*vars(training).values(), *vars(validation).values()):
        key.update(array.tobytes())
    checkpoint = Path(job.output[0]).with_name(f"checkpoint-{key.hexdigest()[:16]}.pt")
    if checkpoint.exists():
        trainer.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
        job.say(f"Resuming at step {trainer.progress.step}")
    _train_to_the_end(trainer, checkpoint, job)
    save_model(Path(job.output[0]), network_model(*trainer.result(), params.voxel_size_nm, params.trained_on))


def _train_to_the_end(trainer: Trainer, checkpoint: Path, job: Job) -> None:
    progress, saved = trainer.progress, time.monotonic()
    with job.progress("Training", progress.total_steps) as update:
        while not trainer.done:
            epoch = trainer.step()
            update(completed=progress.step, total=progress.total_steps)
            if not epoch and time.monotonic() - saved < CHECKPOINT_SECONDS:
                continue
            with whole_or_not_at_all(checkpoint) as partial:
                torch.save(trainer.state_dict(), partial)
            saved, pace = time.monotonic(), progress.seconds / progress.step
            left = timedelta(seconds=round(pace * (progress.total_steps - progress.step)))
            scores = f", loss {epoch.loss:.4f}, validation V_Rand {epoch.v_rand:.4f}" if epoch else ""
            job.say(f"Step {progress.step} of {progress.total_steps}, {pace:.2f} s each, {left} left{scores}")


def predict(job: Job) -> None:
    hardware, model = _set_up(job), load_model(Path(job.input.network))
    raw = load_volume(job.input.volume, "raw", job.params.block)
    with job.progress("Predicting", len(raw)) as update:
        config = PredictionConfig(**job.params.prediction)
        membranes = predict_with_model(model, raw, config, hardware, lambda: update(advance=1))
    save_volumes(job.output[0], membranes=membranes)


def _set_up(job: Job) -> HardwareConfig:
    torch.set_num_threads(job.threads)
    keep_freed_memory()
    return HardwareConfig(**job.params.hardware)
