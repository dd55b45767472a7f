"""The group convolution's loops on the CPU. docs/fourier-route.md derives what they compute.

An image is read as one long line with `radius` zeros after each row, so a vector of pixels never
meets an edge. Buffers hold complex planes as (..., re or im, position on that line).
"""

import numpy as np
from numba import njit, prange

from sfcnn.fourier.simd import (
    LANES,
    WIDE,
    add,
    fma,
    join,
    load,
    sixteen_sums,
    spread,
    store,
    subtract,
    to_float32,
    to_stored,
    zeros,
)
from sfcnn.fourier.stencil import correlate_atoms

QUARTER = WIDE // 4
_compiled = njit(cache=True, error_model="numpy")


@_compiled
def _round_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step


@_compiled
def _planes(outer: int, inner: int, length: int) -> np.ndarray:
    """Allocate zeroed planes on cache lines, an odd number apart so that they share no set."""
    stride = _round_up(length, 32) + 16
    size = outer * inner * 2 * stride
    memory = np.zeros(size + 16, np.float32)
    skip = (16 - np.int64(memory.ctypes.data // 4) % 16) % 16
    return memory[skip : skip + size].reshape(outer, inner, 2, stride)


@_compiled
def _multiply(out: np.ndarray, matrix: np.ndarray, source: np.ndarray, length: int, accumulate: bool) -> None:
    """Set or add to `out` the product of `matrix` and the planes of `source`.

    The matrix is blocked as (pair of out planes, source plane, 8), the 8 being
    (which of the pair, its re or im, the source's re or im).
    """
    for p in range(0, length, WIDE):
        for pair in range(matrix.shape[0]):
            i = 2 * pair
            a = b = c = d = zeros()
            if accumulate:
                a, b = load(out, i, 0, p, WIDE), load(out, i, 1, p, WIDE)
                c, d = load(out, i + 1, 0, p, WIDE), load(out, i + 1, 1, p, WIDE)
            for j in range(source.shape[0]):
                for part in range(2):
                    value = load(source, j, part, p, WIDE)
                    a = fma(spread(matrix, pair, j, part), value, a)
                    b = fma(spread(matrix, pair, j, 2 + part), value, b)
                    c = fma(spread(matrix, pair, j, 4 + part), value, c)
                    d = fma(spread(matrix, pair, j, 6 + part), value, d)
            store(out, i, 0, p, a)
            store(out, i, 1, p, b)
            store(out, i + 1, 0, p, c)
            store(out, i + 1, 1, p, d)


@_compiled
def _add_matrix_gradient(
    gradient: np.ndarray, out_gradient: np.ndarray, source: np.ndarray, length: int
) -> None:
    """Add the gradient of `_multiply` with respect to its matrix."""
    for j in range(0, source.shape[0], 2):
        for pair in range(gradient.shape[0]):
            i = 2 * pair
            a = b = c = d = zeros()
            for p in range(0, length, QUARTER):
                re, im = load(out_gradient, i, 0, p, QUARTER), load(out_gradient, i, 1, p, QUARTER)
                first = join(join(re, re), join(im, im))
                re = load(out_gradient, i + 1, 0, p, QUARTER)
                im = load(out_gradient, i + 1, 1, p, QUARTER)
                second = join(join(re, re), join(im, im))
                value = join(load(source, j, 0, p, QUARTER), load(source, j, 1, p, QUARTER))
                a, b = fma(first, join(value, value), a), fma(second, join(value, value), b)
                value = join(load(source, j + 1, 0, p, QUARTER), load(source, j + 1, 1, p, QUARTER))
                c, d = fma(first, join(value, value), c), fma(second, join(value, value), d)
            sums = sixteen_sums(join(join(a, b), join(c, d)))
            store(gradient, pair, j, 0, add(load(gradient, pair, j, 0, 16), sums))


@_compiled
def _read(lines: np.ndarray, field: np.ndarray, pitch: int, start: int, length: int) -> None:
    """Copy a stretch of each orientation's line, with its zeros, into `lines`."""
    orientations, height, width = field.shape
    for n in range(orientations):
        line = lines[n // 2, n % 2]
        for p in range(length):
            line[p] = 0
        for y in range(max(start // pitch, 0), min((start + length - 1) // pitch + 1, height)):
            shift = y * pitch - start
            first, last = max(-shift, 0), min(length - shift, width)
            for x in range(np.uintp(max(last - first, 0))):
                line[np.uintp(shift + first) + x] = to_float32(field[n, y, np.uintp(first) + x])


@_compiled
def _write(field: np.ndarray, lines: np.ndarray, bias: float, pitch: int, start: int, length: int) -> None:
    """The inverse of `_read`, adding a bias."""
    orientations, height, width = field.shape
    for n in range(orientations):
        line = lines[n // 2, n % 2]
        for y in range(start // pitch, min((start + length - 1) // pitch + 1, height)):
            shift = y * pitch - start
            first, last = max(-shift, 0), min(length - shift, width)
            for x in range(np.uintp(max(last - first, 0))):
                value = line[np.uintp(shift + first) + x] + bias
                field[n, y, np.uintp(first) + x] = to_stored(value, field)


@_compiled
def _analyse(
    planes: np.ndarray,
    fields: np.ndarray,
    transform: np.ndarray,
    lines: np.ndarray,
    pitch: int,
    start: int,
    length: int,
) -> None:
    """Fill planes (harmonic, field, 2, length) from fields (field, orientation, y, x)."""
    step = lines.shape[-1] // WIDE * WIDE
    for f in range(len(fields)):
        for done in range(0, length, step):
            count = min(step, length - done)
            _read(lines, fields[f], pitch, start + done, count)
            _multiply(planes[:, f, :, done:], transform, lines[: transform.shape[1]], count, False)


@_compiled
def _respond(
    responses: np.ndarray,
    planes: np.ndarray,
    start: int,
    length: int,
    rows: tuple[int, ...],
    atoms: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Filter complex planes. A cosine's slot answers to cos + i sin, its sine's to cos - i sin."""
    for f in range(len(planes)):
        out = responses[:, f]
        for part in range(2):
            for p in range(0, length, LANES):
                correlate_atoms(out[:, part], p, planes[f, part], start + p, rows, atoms)
        for j in range(pairs.shape[1]):
            cos, sin = pairs[0, j], pairs[1, j]
            for p in range(0, length, WIDE):
                a, b = load(out, cos, 0, p, WIDE), load(out, cos, 1, p, WIDE)
                c, d = load(out, sin, 0, p, WIDE), load(out, sin, 1, p, WIDE)
                store(out, cos, 0, p, subtract(a, d))
                store(out, cos, 1, p, add(b, c))
                store(out, sin, 0, p, add(a, d))
                store(out, sin, 1, p, subtract(b, c))


@_compiled
def _convolve_pieces(
    x: np.ndarray,
    y: np.ndarray,
    bias: np.ndarray,
    mixing: np.ndarray,
    runs: np.ndarray,
    transforms: np.ndarray,
    rows: tuple[int, ...],
    atoms: np.ndarray,
    pairs: np.ndarray,
    pieces: np.ndarray,
    span: int,
    partner: np.ndarray,
    mixing_gradient: np.ndarray,
) -> None:
    harmonics, blocks, out_pairs, columns, _ = mixing.shape
    block = columns // len(atoms)
    pitch = rows[1]
    halo = (pitch + 1) * (len(rows) // 2)
    longest = (pieces[:, 2] - pieces[:, 1]).max()
    padded_harmonics = 2 * transforms.shape[1]

    inputs = _planes(padded_harmonics, blocks * block, longest + 2 * halo + WIDE)
    responses = _planes(len(atoms), block, span)
    outputs = _planes(padded_harmonics, 2 * out_pairs, span)
    partners = _planes(padded_harmonics, 2 * out_pairs if len(partner) else 0, span)
    lines = _planes(1, padded_harmonics, max(span, 512))[0]
    stacked_responses = responses.reshape(columns, 2, -1)

    for image, begin, end in pieces:
        _analyse(inputs, x[image], transforms[0], lines, pitch, begin - halo, end - begin + 2 * halo)
        for start in range(begin, end, span):
            length = min(span, end - start)
            outputs[:] = 0
            if len(partner):
                _analyse(partners, partner[image], transforms[2], lines, pitch, start, length)
            for m in range(harmonics):
                for b in range(blocks):
                    planes = inputs[m, b * block : (b + 1) * block]
                    _respond(responses, planes, start - begin, length, rows, atoms, pairs)
                    for first, last, target in runs[m]:
                        if target < 0:
                            continue
                        part = slice(first * block, last * block)
                        source = stacked_responses[part]
                        _multiply(outputs[target], mixing[m, b, :, part], source, length, True)
                        if len(partner):
                            gradient = mixing_gradient[m, b, :, part]
                            _add_matrix_gradient(gradient, partners[target], source, length)
            for g in range(y.shape[1]):
                _multiply(lines, transforms[1], outputs[:harmonics, g], length, False)
                _write(y[image, g], lines, bias[g], pitch, start, length)


@njit(cache=True, parallel=True)
def convolve(
    x: np.ndarray,
    y: np.ndarray,
    bias: np.ndarray,
    mixing: np.ndarray,
    runs: np.ndarray,
    transforms: np.ndarray,
    rows: tuple[int, ...],
    atoms: np.ndarray,
    pairs: np.ndarray,
    pieces: np.ndarray,
    span: int,
    partner: np.ndarray,
    mixing_gradients: np.ndarray,
) -> None:
    """Write the convolution of `x` to `y`, each thread working through its own `pieces`."""
    for thread in prange(len(pieces)):
        _convolve_pieces(
            x, y, bias, mixing, runs, transforms, rows, atoms, pairs, pieces[thread], span, partner,
            mixing_gradients[thread],
        )  # fmt: skip
