"""The learning rate, and how a time budget becomes a step count that replays the run."""

import math

from steercut.config import TrainingConfig

WARM_UP_STEPS = 50
DECAY_SHARE = 0.6


def learning_rate(step: int, total_steps: int, config: TrainingConfig) -> float:
    """The rate for the step that follows `step` finished ones."""
    if config.schedule == "exponential":
        return config.learning_rate * config.decay_per_epoch ** (step // config.steps_per_epoch)
    remaining = (total_steps - step) / (DECAY_SHARE * total_steps)
    return config.learning_rate * min((step + 1) / WARM_UP_STEPS, 1) * min(remaining, 1)


def affordable_steps(step: int, seconds: float, config: TrainingConfig) -> int:
    """Extrapolate the time taken so far to the budget."""
    if config.minutes is None:
        return config.steps
    by_time = math.floor(step * 60 * config.minutes / seconds)
    return min(config.steps, max(by_time, math.ceil(step / (1 - DECAY_SHARE))))


def has_begun_to_decay(step: int, total_steps: int) -> bool:
    """Until then no rate depends on the total, so the total may still be revised."""
    return total_steps - step < DECAY_SHARE * total_steps
