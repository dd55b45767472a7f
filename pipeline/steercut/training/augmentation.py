"""Random training crops, made on the device that holds the sections."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from steercut.config import AugmentationConfig

ELASTIC_SPACING_PX = 48


def draw_batch(sections: Tensor, batch_size: int, config: AugmentationConfig) -> tuple[Tensor, Tensor]:
    """Draw from (z, image and membrane mask, y, x), with torch's global random state.

    Returns images of `crop_px` plus `mirror_px` on every side, and targets of `crop_px`. Sections
    that are smaller than `crop_px` give crops of their own size.
    """
    crop = min(config.crop_px, *sections.shape[2:])
    size = crop + 2 * config.mirror_px
    limits = (len(sections), sections.shape[2] - crop + 1, sections.shape[3] - crop + 1)
    corners = zip(*(torch.randint(limit, (batch_size,)).tolist() for limit in limits), strict=True)
    crops = torch.stack([sections[z, :, y : y + crop, x : x + crop] for z, y, x in corners])

    turns = torch.rand(batch_size) if config.any_angle else torch.randint(4, (batch_size,)) / 4
    cos, sin = torch.cos(2 * math.pi * turns), torch.sin(2 * math.pi * turns)
    flip, zero = 2 * torch.randint(2, (batch_size,)) - 1, torch.zeros(batch_size)
    matrix = torch.stack([flip * cos, -sin, zero, flip * sin, cos, zero], dim=1).view(-1, 2, 3)
    matrix *= (1 + _jitter(config.scale, batch_size, 1, 1)) * (size - 1) / (crop - 1)
    grid = affine_grid(matrix.to(crops), [batch_size, 2, size, size], align_corners=True)

    knots = size // ELASTIC_SPACING_PX + 2
    shifts = torch.randn(batch_size, 2, knots, knots) * config.elastic_px * 2 / (crop - 1)
    grid += interpolate(shifts.to(crops), size, mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    warped = grid_sample(crops, grid, "bicubic", padding_mode="reflection", align_corners=True)

    gain, offset = _jitter(config.intensity, 2, batch_size, 1, 1, 1).to(crops)
    images = warped[:, :1] * (1 + gain) + 2 * offset
    return images, without_mirror(warped[:, 1:], config).clamp(0, 1)


def without_mirror(images: Tensor, config: AugmentationConfig) -> Tensor:
    centre = slice(config.mirror_px, images.shape[-1] - config.mirror_px)
    return images[..., centre, centre]


def _jitter(amount: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-amount, amount)
