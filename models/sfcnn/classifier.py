"""The invariant classifiers of Weiler's section 8.1, and Cohen's P4CNN."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from sfcnn.basis import pixel_basis
from sfcnn.fields import FieldBatchNorm, FieldMaxPool, OrientationPool
from sfcnn.layers import ConvOptions, GroupConv, LiftingConv


class Layer(NamedTuple):
    fields: int
    kernel_size: int
    padding: int | None = None
    is_pooled: bool = False


# The thesis gives no paddings. Table 8.2's are from its author's later code. Table 8.1's lead to
# the same sizes, which for digits of 28 px are even at each pooling.
TABLE_8_1 = (
    Layer(16, 7, padding=0),
    Layer(24, 5, padding=1, is_pooled=True),
    Layer(32, 5),
    Layer(32, 5, is_pooled=True),
    Layer(48, 5),
    Layer(64, 5, padding=0),
)
TABLE_8_2 = (
    Layer(24, 9, padding=0),
    Layer(32, 7, is_pooled=True),
    Layer(36, 7),
    Layer(36, 7, is_pooled=True),
    Layer(64, 7),
    Layer(96, 5, padding=0),
)


def steerable_classifier(
    layers: Sequence[Layer] = TABLE_8_2,
    orientations: int = 16,
    *,
    in_channels: int = 1,
    classes: int = 10,
    reflections: bool = False,
    pool_orientations: bool = False,
    dropout: float = 0.3,
) -> nn.Sequential:
    """Map images (batch, channel, y, x) to logits (batch, class) that do not change as the image turns.

    With `pool_orientations`, every layer lifts an image and ends in a maximum over orientations, as in
    the thesis's section 4.1. That forgets how features lie relative to each other.
    """
    network, width = nn.Sequential(), in_channels
    for depth, (fields, kernel_size, padding, is_pooled) in enumerate(layers):
        kind = GroupConv if depth and not pool_orientations else LiftingConv
        options: ConvOptions = {"reflections": reflections, "padding": padding, "bias": False}
        network.extend([kind(width, fields, kernel_size, orientations, **options), FieldBatchNorm(fields)])
        if is_pooled:  # Maxima commute with ELU, which then has less to do.
            network.append(FieldMaxPool())
        if pool_orientations or depth == len(layers) - 1:
            network.append(OrientationPool())
        network.append(nn.ELU())
        width = fields
    network.extend([nn.AdaptiveMaxPool2d(1), nn.Flatten()])
    for _ in range(2):
        network.extend([nn.Linear(width, width), nn.BatchNorm1d(width), nn.ELU(), nn.Dropout(dropout)])
    return network.append(nn.Linear(width, classes))


def p4cnn(fields: int = 10, classes: int = 10, *, reflections: bool = False) -> nn.Sequential:
    """Cohen and Welling's network for digits of 28 px: 3 x 3 pixel filters on p4, or on p4m."""
    options: ConvOptions = {"reflections": reflections, "basis": pixel_basis, "padding": 0, "bias": False}
    network = nn.Sequential()
    for depth, ins in enumerate([1, *[fields] * 5]):
        kind = GroupConv if depth else LiftingConv
        network.extend([kind(ins, fields, 3, 4, **options), FieldBatchNorm(fields), nn.ReLU()])
        if depth == 1:
            network.append(FieldMaxPool())
    options["bias"] = True
    return network.extend([GroupConv(fields, classes, 4, 4, **options), OrientationPool(), nn.Flatten()])
