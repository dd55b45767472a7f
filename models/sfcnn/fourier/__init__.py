"""The group convolution in the Fourier domain of the orientation axis, for the CPU."""
