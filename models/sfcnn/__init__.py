"""Steerable filter CNNs on plain tensors of shape (batch, field, orientation, y, x)."""

from sfcnn.fields import FieldBatchNorm, FieldDropout, FieldMaxPool, OrientationPool
from sfcnn.layers import GroupConv, LiftingConv, SteerableConv
from sfcnn.unet import SteerableUNet

__all__ = [
    "FieldBatchNorm",
    "FieldDropout",
    "FieldMaxPool",
    "GroupConv",
    "LiftingConv",
    "OrientationPool",
    "SteerableConv",
    "SteerableUNet",
]
