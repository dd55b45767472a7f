"""Refuse input that would otherwise give a wrong result. `name` is what the message calls it."""

import numpy as np

from steercut.errors import InputError

MOST_MEMBRANE = 0.5  # ISBI's labels have 22%; above a half, the polarity is plainly reversed.
MOST_MEAN_PROBABILITY = 0.65  # Blurred maps reach a half; reversed sharp ones about 0.8.


def checked_raw(raw: np.ndarray, name: object) -> np.ndarray:
    if raw.ndim not in (2, 3) or raw.size == 0 or raw.dtype.kind not in "iuf":
        raise InputError(f"{name}: {raw.dtype} of shape {raw.shape}. Give grey values as (z, y, x).")
    if not np.isfinite(raw).all():
        raise InputError(f"{name}: it holds NaN or infinity. Replace them with a grey value.")
    return raw.reshape(-1, *raw.shape[-2:])


def require_same_shape(volume: np.ndarray, name: object, raw: np.ndarray, raw_name: object) -> None:
    if volume.shape != raw.shape:
        raise InputError(
            f"{name}: its shape is {volume.shape}, but that of {raw_name} is {raw.shape}. "
            "Give stacks of the same sections and size."
        )


def membrane_mask(labels: np.ndarray, name: object) -> np.ndarray:
    """Convert labels in the challenge's polarity: 0 for membrane, one other value for cells."""
    is_membrane = labels == 0
    if is_membrane.all() or not is_membrane.any():
        raise InputError(
            f"{name}: the labels have one class only ({is_membrane.mean():.0%} of pixels are 0). "
            "Give labels with 0 on membranes and 255 in cells."
        )
    if not (is_membrane | (labels == labels.max())).all():
        raise InputError(
            f"{name}: the labels have more than two values. Give 0 on membranes and 255 in cells."
        )
    _require_challenge_polarity(is_membrane, name)
    if (empty := np.flatnonzero(is_membrane.all(axis=(1, 2)))).size:
        raise InputError(f"{name}: section {empty[0]} of those in use is all 0. Label it, or leave it out.")
    return is_membrane


def membrane_probabilities(membranes: np.ndarray, name: object) -> np.ndarray:
    """Convert floats from 0 to 1, or unsigned integers over their type's range."""
    full_scale = np.iinfo(membranes.dtype).max if membranes.dtype.kind == "u" and membranes.max() > 1 else 1
    probabilities = membranes.astype(np.float32) / full_scale
    if not 0 <= probabilities.min() <= probabilities.max() <= 1:
        raise InputError(
            f"{name}: values run from {membranes.min()} to {membranes.max()}. Give probabilities from 0 to 1."
        )
    if (mean := probabilities.mean()) > MOST_MEAN_PROBABILITY:
        raise InputError(
            f"{name}: the mean is {mean:.2f}, so 1 seems to mean cell. Invert it: 1 means membrane."
        )
    return probabilities


def require_boundary_image(proposal: np.ndarray, is_membrane: np.ndarray, name: object) -> None:
    if proposal.max() > 1 and ((proposal != 0) & (proposal != proposal.max())).any():
        raise InputError(
            f"{name}: it has grey values up to {proposal.max()}, but the challenge's thresholds run "
            "from 0 to 1. Divide by the full scale and save as 32-bit float."
        )
    if proposal[is_membrane].mean() > proposal[~is_membrane].mean():
        _require_challenge_polarity(proposal < 0.5, name)


def _require_challenge_polarity(is_membrane: np.ndarray, name: object) -> None:
    if (share := is_membrane.mean()) > MOST_MEMBRANE:
        raise InputError(f"{name}: {share:.0%} of pixels are dark, which means membrane. Invert the image.")
