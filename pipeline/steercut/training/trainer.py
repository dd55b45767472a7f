"""The training loop. Each step seeds itself, so a resumed run equals an uninterrupted one."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sfcnn import LiftingConv, SteerableConv, SteerableUNet
from steercut.config import HardwareConfig, NetworkConfig, PredictionConfig, TrainingConfig
from steercut.errors import InputError
from steercut.hardware import autocast, choose_device
from steercut.membranes import measure_halo, predict_membranes, standardise
from steercut.model import Epoch, Network
from steercut.scores import score
from steercut.training import schedule
from steercut.training.augmentation import draw_batch, without_mirror


@dataclass(frozen=True)
class Labelled:
    raw: np.ndarray
    is_membrane: np.ndarray


@dataclass
class Progress:
    total_steps: int
    step: int = 0
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # Of the epoch under way.
    epochs: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    """Call `step` until `done`. A `state_dict` taken between any two steps resumes the run."""

    def __init__(
        self,
        training: Labelled,
        validation: Labelled,
        network_config: NetworkConfig,
        config: TrainingConfig,
        hardware: HardwareConfig,
        seed: int,
    ) -> None:
        self.validation, self.network_config = validation, network_config
        self.config, self.hardware, self.seed = config, hardware, seed
        device = choose_device(hardware)
        images = np.stack([standardise(section) for section in training.raw])
        self.sections = torch.from_numpy(np.stack([images, training.is_membrane], axis=1)).to(device)

        torch.manual_seed(seed)
        self.network = SteerableUNet(**network_config.model_dump()).to(device)
        self.optimiser = torch.optim.Adam(self.network.parameters(), fused=True)
        self.progress = Progress(total_steps=config.steps)
        self.best_weights: dict[str, Tensor] = {}

    @property
    def done(self) -> bool:
        return self.progress.step >= self.progress.total_steps

    def step(self) -> Epoch | None:
        """Train on one batch. If that ends an epoch, validate and return its record."""
        started, progress = time.perf_counter(), self.progress
        progress.losses.append(self._descend())
        progress.step += 1
        ends_epoch = self.done or progress.step % self.config.steps_per_epoch == 0
        epoch = self._validate() if ends_epoch else None
        progress.seconds += time.perf_counter() - started
        if not schedule.has_begun_to_decay(progress.step, progress.total_steps):
            progress.total_steps = schedule.affordable_steps(progress.step, progress.seconds, self.config)
        return epoch

    def _descend(self) -> float:
        config, step = self.config, self.progress.step
        torch.manual_seed(int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0]))
        images, targets = draw_batch(self.sections, config.batch_size, config.augmentation)
        with autocast(self.hardware):
            logits = without_mirror(self.network.train()(images), config.augmentation)
        loss = binary_cross_entropy_with_logits(logits.float(), targets)
        if not loss.isfinite():
            raise InputError(
                f"The loss became {loss.item()} at step {step + 1}. Lower training.learning_rate "
                f"(now {config.learning_rate:g}) or set hardware.precision to float32."
            )
        self.optimiser.zero_grad()
        loss.backward()
        add_elastic_net_gradient(self.network, config)
        self.optimiser.param_groups[0]["lr"] = schedule.learning_rate(step, self.progress.total_steps, config)
        self.optimiser.step()
        return loss.item()

    def _validate(self) -> Epoch:
        progress = self.progress
        membranes = predict_membranes(self.network, self.validation.raw, PredictionConfig(), self.hardware)
        if np.isnan(membranes).any():
            raise InputError(
                f"The network predicts NaN at step {progress.step}. Lower training.learning_rate."
            )
        scores = score(~self.validation.is_membrane, 1 - membranes, threads=torch.get_num_threads())
        loss = float(np.mean(progress.losses))
        epoch = Epoch(step=progress.step, loss=loss, v_rand=scores.v_rand, v_info=scores.v_info)
        if all(epoch.v_rand >= earlier["v_rand"] for earlier in progress.epochs):
            self.best_weights = {k: v.to("cpu", copy=True) for k, v in self.network.state_dict().items()}
        progress.epochs.append(epoch.model_dump())
        progress.losses.clear()
        return epoch

    def result(self) -> tuple[Network, dict[str, np.ndarray]]:
        """Describe the network of the epoch with the best V_Rand, and give its arrays for a model."""
        self.network.load_state_dict(self.best_weights)
        description = Network(
            config=self.network_config,
            halo_px=measure_halo(self.network, self.validation.raw, self.hardware),
            training=self.config.model_copy(update={"steps": self.progress.step, "minutes": None}),
            seed=self.seed,
            epochs=[Epoch(**epoch) for epoch in self.progress.epochs],
        )
        arrays = {f"network/{name}": tensor.numpy() for name, tensor in self.best_weights.items()}
        # For the report, which then need not import PyTorch.
        lift = next(layer for layer in self.network.modules() if isinstance(layer, LiftingConv))
        filters = lift.filter_bank().detach().cpu()[:, 0].unflatten(0, (len(lift.weight), -1))
        return description, arrays | {"input_filters": filters.numpy()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "progress": asdict(self.progress),
            "best_weights": self.best_weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.progress, self.best_weights = Progress(**state["progress"]), state["best_weights"]


@torch.no_grad()
def add_elastic_net_gradient(network: nn.Module, config: TrainingConfig) -> None:
    """Add the gradient of strength * (|w| + w^2), without the cost of autograd's temporaries."""
    for layer in network.modules():
        if isinstance(layer, SteerableConv | nn.Conv2d) and layer.weight.grad is not None:
            strength = config.head_penalty if isinstance(layer, nn.Conv2d) else config.steerable_penalty
            layer.weight.grad.add_(layer.weight.sign().add_(layer.weight, alpha=2), alpha=strength)
