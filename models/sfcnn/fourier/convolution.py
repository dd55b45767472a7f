"""Run the Fourier route's kernels on tensors, with autograd."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sfcnn.basis import circular_harmonics
from sfcnn.fourier import harmonics, kernels
from sfcnn.fourier.simd import WIDE

SPAN_PX = 128
GRADIENT_SPAN_PX = 256  # Longer, because each span ends in a sum across vector lanes.
PIECE_BYTES = 4 << 20  # A thread's transformed input should stay in the last-level cache.
FEWEST_ROWS_PER_PIECE = 16  # Every piece transforms its halo again.


class FourierConvolution(torch.autograd.Function):
    """Convolve (batch, field, orientation, y, x) in float32 or bfloat16; sums are float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, kernel_size: int) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(x, weight)
        ctx.kernel_size = kernel_size
        mixing = harmonics.mixing_matrices(weight, kernel_size, adjoint=False)
        return _convolve(x, mixing, len(weight), kernel_size, bias=bias)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        # The adjoint filters y_gradient with the atoms. Against x, those same responses give
        # the coefficients' gradient, so the responses of x are neither kept nor computed again.
        x, weight = ctx.saved_tensors
        with torch.enable_grad():
            weight = weight.detach().requires_grad_()
            mixing = harmonics.mixing_matrices(weight, ctx.kernel_size, adjoint=True)
        x_gradient, mixing_gradient = _convolve(
            y_gradient.contiguous(), mixing, x.shape[1], ctx.kernel_size, partner=x
        )
        (weight_gradient,) = torch.autograd.grad(mixing, weight, mixing_gradient)
        bias_gradient = None
        if ctx.needs_input_grad[2]:
            bias_gradient = y_gradient.sum((0, 2, 3, 4), dtype=torch.float32)
        return x_gradient, weight_gradient, bias_gradient, None


def _convolve(
    x: Tensor,
    mixing: Tensor,
    out_fields: int,
    kernel_size: int,
    *,
    bias: Tensor | None = None,
    partner: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return y and, given a partner, the gradient of sum(partner * y) with respect to `mixing`."""
    batch, in_fields, orientations, height, width = x.shape
    pitch = width + kernel_size // 2
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    piece_px = max(PIECE_BYTES // (4 * in_fields * orientations), FEWEST_ROWS_PER_PIECE * pitch)
    pieces = _cut(batch, height * pitch, piece_px, threads)

    basis = circular_harmonics(kernel_size)
    # NumPy asks Linux for huge pages, which spares a large tensor most of its page faults.
    memory = np.empty((batch, out_fields, orientations, height, width), _as_array(x).dtype)
    y = torch.from_numpy(memory).view(x.dtype)
    gradients = torch.zeros(len(pieces), *((0,) * 5 if partner is None else mixing.shape))
    _use_threads(threads)
    kernels.convolve(
        _as_array(x),
        _as_array(y),
        _as_array(torch.zeros(out_fields) if bias is None else bias),
        _as_array(mixing),
        harmonics.runs(kernel_size, orientations),
        harmonics.transforms(orientations),
        tuple(range(0, kernel_size * pitch, pitch)),
        basis.atoms.astype(np.float32),
        np.stack(basis.pairs),
        pieces,
        SPAN_PX if partner is None else GRADIENT_SPAN_PX,
        _as_array(x[:0] if partner is None else partner),
        _as_array(gradients),
    )
    return y, gradients.sum(0)


def _use_threads(threads: int) -> None:
    """Starting numba's pool resets OpenMP's thread count, which PyTorch shares."""
    chosen = torch.get_num_threads()
    numba.set_num_threads(threads)
    if torch.get_num_threads() != chosen:
        torch.set_num_threads(chosen)


def _cut(batch: int, line_px: int, piece_px: int, threads: int) -> np.ndarray:
    """Deal equal stretches of the images to threads, as (thread, piece, image and begin and end)."""
    step = threads // math.gcd(batch, threads)
    per_image = step * math.ceil(line_px / piece_px / step)
    vectors = math.ceil(line_px / WIDE)
    edges = np.arange(per_image + 1) * vectors // per_image * WIDE
    image, piece = np.divmod(np.arange(batch * per_image), per_image)
    return np.stack([image, edges[piece], edges[piece + 1]], axis=1).reshape(threads, -1, 3)


def _as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
