"""The ISBI 2012 challenge's V_Rand and V_Info after border thinning, as Fiji computes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy import ndimage

from steercut.errors import InputError
from steercut.parallel import compiled, thread_map

# Fiji adds 0.1 again and again, so its last threshold lies just below 1.
THRESHOLDS = tuple(accumulate([0.0] + [0.1] * 10))
_WAITING, _QUEUED, _DAM = 0, -1, -2


@dataclass(frozen=True, kw_only=True)
class Measure:
    """One score at its best threshold. `split` falls with false splits, `merge` with false merges."""

    value: float
    split: float
    merge: float
    threshold: float
    sections: list[float]


@dataclass(frozen=True, kw_only=True)
class Scores:
    v_rand: float
    v_info: float
    rand: Measure
    info: Measure


def score(labels: np.ndarray, proposal: np.ndarray, *, threads: int | None = None) -> Scores:
    """Score boundary images (z, y, x) or (y, x), both with 0 = membrane.

    The proposal is cut at 0, 0.1, ..., 1 and never flipped or rescaled. Each score is the mean
    over sections at the threshold that suits it best.
    """
    labels, proposal = np.asarray(labels), np.asarray(proposal)
    if labels.ndim not in (2, 3) or labels.size == 0:
        raise InputError(f"The labels have shape {labels.shape}. Give a section or a stack.")
    stack_shape = (-1, *labels.shape[-2:])
    if proposal.shape[-2:] != labels.shape[-2:] or proposal.size != labels.size:
        raise InputError(
            f"The labels have shape {labels.shape} and the proposal {proposal.shape}. "
            "Give images of the same sections."
        )
    cells, proposal = labels.reshape(stack_shape) > 0, proposal.reshape(stack_shape)
    if np.isnan(proposal).any():
        raise InputError("The proposal holds NaN. Give values from 0 (membrane) to 1 (cell).")
    if (empty := np.flatnonzero(~cells.any(axis=(1, 2)))).size:
        raise InputError(f"Section {empty[0]} of the labels is all membrane (0). Leave it out.")

    table = np.array(thread_map(lambda z: _sweep(cells[z], proposal[z]), range(len(cells)), threads))
    rand, info = _best(table[:, :, 0]), _best(table[:, :, 1])
    return Scores(v_rand=rand.value, v_info=info.value, rand=rand, info=info)


def _best(table: np.ndarray) -> Measure:
    """Pick from (section, threshold, score and split and merge)."""
    means = table.mean(axis=0)
    best = int(means[:, 0].argmax())
    value, split, merge = means[best].tolist()
    sections = table[:, best, 0].tolist()
    return Measure(value=value, split=split, merge=merge, threshold=THRESHOLDS[best], sections=sections)


def _sweep(cells: np.ndarray, proposal: np.ndarray) -> list[Sequence[Sequence[float]]]:
    truth = ndimage.label(cells)[0][cells]
    proposal = proposal.astype(np.float64)  # float32 would round the last threshold up to 1.
    masks = [proposal > threshold for threshold in THRESHOLDS]
    # The masks are nested, so their size identifies them; a binary proposal is thinned only once.
    sizes = [np.count_nonzero(mask) for mask in masks]
    distinct = dict(zip(sizes, masks, strict=True))
    compared = {size: _compare(truth, thin(mask)[cells]) for size, mask in distinct.items()}
    return [compared[size] for size in sizes]


def _compare(truth: np.ndarray, regions: np.ndarray) -> Sequence[Sequence[float]]:
    """Return (score, split, merge) for Rand and for information. A dam pixel is its own region."""
    total, inside = len(truth), regions > 0
    dams = total - np.count_nonzero(inside)
    pairs = truth[inside].astype(np.int64) << 32 | regions[inside]
    joint = np.concatenate([np.unique_counts(pairs).counts, np.ones(dams, int)])
    proposed = np.concatenate([np.bincount(regions[inside]), np.ones(dams, int)])
    true = np.bincount(truth)

    def entropy(counts: np.ndarray) -> float:
        shares = counts[counts > 0] / total
        return -float(np.sum(shares * np.log(shares)))

    s_ab, s_a, s_b = (float(counts @ counts) for counts in (joint, true, proposed))
    rand = 2 * s_ab / (s_a + s_b), s_ab / s_a, s_ab / s_b
    h_ab, h_a, h_b = map(entropy, (joint, true, proposed))
    if h_a == 0 or h_b == 0:
        return rand, (0.0, 0.0, 0.0)
    mutual = h_a + h_b - h_ab
    return rand, (2 * mutual / (h_a + h_b), mutual / h_b, mutual / h_a)


def thin(cells: np.ndarray) -> np.ndarray:
    """Grow the 4-connected regions of a section's mask until only dams (0) part them."""
    if not cells.any():
        return np.ones(cells.shape, np.int32)
    framed = np.pad(ndimage.label(cells)[0], 1, constant_values=_DAM)
    _flood(framed.ravel(), *framed.shape)
    return np.maximum(framed[1:-1, 1:-1], 0)


@compiled
def _flood(image: np.ndarray, height: int, width: int) -> None:
    # The result depends on both orders: columns first, and left, up, right, down.
    steps = (-1, -width, 1, width)
    queue = np.empty(image.size, np.int64)
    head = tail = 0
    for x in range(1, width - 1):
        for pixel in range(width + x, (height - 1) * width, width):
            if image[pixel] == _WAITING:
                for step in steps:
                    if image[pixel + step] > 0:
                        image[pixel], queue[tail] = _QUEUED, pixel
                        tail += 1
                        break
    while head < tail:
        pixel = queue[head]
        head += 1
        label, contested = _DAM, False
        for step in steps:
            neighbour = image[pixel + step]
            if neighbour == _WAITING:
                image[pixel + step], queue[tail] = _QUEUED, pixel + step
                tail += 1
            elif neighbour > 0:
                contested |= label > 0 and label != neighbour
                label = neighbour
        image[pixel] = _DAM if contested else label
