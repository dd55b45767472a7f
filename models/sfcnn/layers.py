"""Steerable convolutions. Their state is the filters' coefficients, never the filters."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, pad

from sfcnn.basis import circular_harmonics, turned_atoms
from sfcnn.routes import prefers_fourier


class SteerableConv(nn.Module):
    """What the lifting and the group convolution share: coefficients, bias, the explicit route."""

    def __init__(
        self,
        in_shape: tuple[int, ...],
        out_fields: int,
        kernel_size: int,
        orientations: int,
        reflections: bool,
        bias: bool,
    ) -> None:
        super().__init__()
        if min(*in_shape, out_fields, orientations) < 1:
            raise ValueError("A layer needs at least one input, one field and one orientation.")
        self.kernel_size, self.orientations, self.reflections = kernel_size, orientations, reflections
        atoms = len(circular_harmonics(kernel_size))
        self.weight = nn.Parameter(torch.empty(out_fields, *in_shape, atoms))
        self.bias = nn.Parameter(torch.empty(out_fields)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the coefficients with variance 2 / (H Q), equation 6.5 of Weiler's thesis.

        H counts input fields times orientations; the atoms have unit norm on average.
        """
        nn.init.normal_(self.weight, std=math.sqrt(2 / self.weight[0].numel()))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def filter_bank(self) -> Tensor:
        """Return the weight with which `conv2d` gives this layer's output, bias aside."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return (
            f"{self.weight.shape[1]}, {len(self.weight)}, kernel_size={self.kernel_size}, "
            f"orientations={self.orientations}, reflections={self.reflections}, "
            f"atoms={self.weight.shape[-1]}"
        )

    def _mirrored(self, weight: Tensor) -> Tensor:
        """Return the coefficients of the filters flipped upside down."""
        return weight * weight.new_tensor(1 - 2 * circular_harmonics(self.kernel_size).is_sine)

    def _steer(self, weight: Tensor) -> Tensor:
        """Expand (out, orientation or 1, in, Q) to filters (out x orientation, in, y, x)."""
        atoms = weight.new_tensor(turned_atoms(self.kernel_size, self.orientations))
        with torch.autocast(weight.device.type, enabled=False):
            filters = weight @ atoms.flatten(2)
        return filters.flatten(0, 1).unflatten(-1, atoms.shape[2:])

    def _convolve_with_bank(self, channels: Tensor, stride: int = 1) -> Tensor:
        bank, fields = self.filter_bank(), len(self.weight)
        if stride > 1:  # Averaging the filters equals averaging their responses.
            bank = avg_pool2d(pad(bank, (stride - 1,) * 4), stride, 1)
        bias = None if self.bias is None else self.bias.repeat_interleave(len(bank) // fields)
        return conv2d(channels, bank, bias, stride, self.kernel_size // 2).unflatten(1, (fields, -1))


class LiftingConv(SteerableConv):
    """Map an image (batch, channel, y, x) to fields (batch, field, orientation, y, x).

    Turning the image counter-clockwise by 2 pi / orientations turns the output and rolls its
    orientation axis by one. On the grid this is exact for multiples of a quarter turn. With
    `reflections`, that axis holds the filters' turns and then the turns of their mirror images.

    With a `stride`, responses are averaged over squares of that side, at the cost of one response.
    """

    def __init__(
        self,
        in_channels: int,
        out_fields: int,
        kernel_size: int,
        orientations: int,
        *,
        reflections: bool = False,
        bias: bool = True,
        stride: int = 1,
    ) -> None:
        super().__init__((in_channels,), out_fields, kernel_size, orientations, reflections, bias)
        self.stride = stride

    def filter_bank(self) -> Tensor:
        weight: Tensor = self.weight
        if self.reflections:
            weight = torch.stack([weight, self._mirrored(weight)], dim=1).flatten(0, 1)
        return self._steer(weight[:, None])

    def forward(self, image: Tensor) -> Tensor:
        return self._convolve_with_bank(image, self.stride)


class GroupConv(SteerableConv):
    """Map fields (batch, field, orientation, y, x) to fields, under `LiftingConv`'s law.

    `weight[out, in, d]` describes the filter from orientation t + d to orientation t, before it
    is turned by t. The route follows from shape, type and device alone.
    """

    def __init__(
        self,
        in_fields: int,
        out_fields: int,
        kernel_size: int,
        orientations: int,
        *,
        reflections: bool = False,
        bias: bool = True,
    ) -> None:
        in_shape = (in_fields, orientations * (1 + reflections))
        super().__init__(in_shape, out_fields, kernel_size, orientations, reflections, bias)

    def filter_bank(self) -> Tensor:
        weight = self._cyclic_weight()
        turns = torch.arange(self.orientations, device=weight.device)
        relative = (turns - turns[:, None]) % self.orientations
        return self._steer(weight[:, :, relative].transpose(1, 2).flatten(2, 3))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 5 or x.shape[1:3] != self.weight.shape[1:3]:
            fields, orientations = self.weight.shape[1:3]
            raise ValueError(f"Expected (batch, {fields}, {orientations}, y, x), got {tuple(x.shape)}.")
        dtype = self.weight.dtype
        if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(x.device.type)
        elif x.dtype != dtype:
            raise TypeError(f"The input is {x.dtype} and the layer {dtype}; convert one, or use autocast.")
        if prefers_fourier(x, dtype, len(self.weight), self.kernel_size, self.orientations):
            return self._convolve_harmonics(x.to(dtype))
        return self._convolve_with_bank(x.flatten(1, 2))

    def _convolve_harmonics(self, x: Tensor) -> Tensor:
        from sfcnn.fourier.convolution import FourierConvolution  # numba is for the CPU only.

        bias = None if self.bias is None else self.bias.float().repeat_interleave(1 + self.reflections)
        cyclic = x.reshape(len(x), -1, self.orientations, *x.shape[3:])
        y = FourierConvolution.apply(cyclic, self._cyclic_weight().float(), bias, self.kernel_size)
        return y.reshape(len(x), len(self.weight), *x.shape[2:])

    def _cyclic_weight(self) -> Tensor:
        """A field with reflections is two fields without, whose filters mirror each other."""
        if not self.reflections:
            return self.weight
        upright = self.weight.unflatten(2, (2, self.orientations))
        mirrored = self._mirrored(upright.flip(2, 3).roll(1, dims=3))
        return torch.stack([upright, mirrored], dim=1).flatten(2, 3).flatten(0, 1)
