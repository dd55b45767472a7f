"""Choose a group convolution's route by counting operations, never by timing."""

import torch
from torch import Tensor

from sfcnn.groups import Group

# Fitted to timings of 170 random shapes on Zen 5, so that the Fourier route lost on none.
STENCIL_SHARE = 0.3  # Of the multiplications that dense atoms would need.
TRANSFORM_COST = 40  # Per plane read or written, in multiplications.
MARGIN = 1.2
SPEED_IN_BFLOAT16 = 2 if torch.cpu._is_avx512_bf16_supported() else 1  # Of matrix products.


def prefers_fourier(
    x: Tensor, dtype: torch.dtype, out_fields: int, kernel_size: int, atoms: int, group: Group
) -> bool:
    """Whether the Fourier route can compute this in `dtype`, and sooner than the filter bank."""
    is_saved = torch.compiler.is_exporting() or torch.jit.is_tracing()  # Such files must run without sfcnn.
    if is_saved or not x.is_cpu or dtype not in (torch.float32, torch.bfloat16) or not x.numel():
        return False
    copies, orientations = 1 + group.reflections, group.orientations
    ins, outs, width = x.shape[1] * copies, out_fields * copies, x.shape[4]
    speed = SPEED_IN_BFLOAT16 if dtype == torch.bfloat16 else 1

    bank = width * ins * outs * (orientations * kernel_size) ** 2 / speed
    per_response = 2 * (outs + outs % 2) / speed + STENCIL_SHARE * kernel_size**2
    responses = (ins + ins % 2) * atoms
    per_harmonic = 2 * (responses * per_response + TRANSFORM_COST * (ins + outs))
    fourier = (width + kernel_size // 2) * (orientations // 2 + 1) * per_harmonic
    return MARGIN * fourier < bank
