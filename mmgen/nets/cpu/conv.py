"""Convolutions that are matrix products on a CPU and XLA's own on accelerators.

Images are [height, width, batch, channels]: moving along an image then moves whole contiguous
blocks. Kernels are square and [height, width, in, out], as in Flax.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mmgen.nets.cpu import winograd
from mmgen.nets.precision import in_operand_type

Padding = Literal["valid", "same", "full"]
Images = Float[Array, "height width batch channels"]
Kernel = Float[Array, "size size cin cout"]

_FEW_CHANNELS = 8  # Too few to fill a vector register as the innermost axis.


def conv(x: Images, kernel: Kernel, padding: Padding) -> Images:
    """Cross-correlation at stride one, for a kernel of odd size."""
    zeros = zeros_per_side(len(kernel), padding)
    return _on_any_platform(x, kernel, (zeros, zeros), 1)


def unpool_conv(x: Images, kernel: Kernel, padding: Padding) -> Images:
    """Puts each value at the top left of a 2×2 block of zeros, then applies `conv`."""
    zeros = zeros_per_side(len(kernel), padding)
    return _on_any_platform(x, kernel, (zeros, zeros + 1), 2)


def general_conv(
    x: Float[Array, "*space batch cin"],
    kernel: Float[Array, "*taps cin_per_group cout"],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    input_dilation: Sequence[int],
    kernel_dilation: Sequence[int],
) -> Float[Array, "*space batch cout"]:
    """`lax.conv_general_dilated` as matrix products, by the fastest way that applies."""
    *taps, cin, cout = kernel.shape
    is_square = len(taps) == 2 and all(len(set(a)) == 1 for a in (taps, padding, input_dilation))
    if is_square and {*strides, *kernel_dilation} == {1} and cin == x.shape[-1]:
        (before, after), dilation = padding[0], input_dilation[0]
        if dilation > 1 or cout <= _FEW_CHANNELS < cin:
            return _conv_by_phases(x, kernel, (before, after), dilation)
        # Both of these transform or repeat the kernel, which a lone example does not repay.
        if taps[0] > 1 and 0 <= before == after < taps[0] and x.shape[2] != 1:
            if taps[0] == 3 and cin > _FEW_CHANNELS and max(x.shape[:2]) <= winograd.MAX_SIZE:
                return winograd.conv3x3(x, kernel, before)
            return _conv_by_patches(x, kernel, before)
    return _conv_by_taps(x, kernel, strides, padding, input_dilation, kernel_dilation)


def zeros_per_side(kernel_size: int, padding: Padding) -> int:
    """How many zeros a named padding puts on each side of an image."""
    if kernel_size % 2 == 0:
        raise ValueError(f"The kernel's size must be odd, not {kernel_size}.")
    return {"valid": 0, "same": kernel_size // 2, "full": kernel_size - 1}[padding]


def _on_any_platform(x: Images, kernel: Kernel, padding: tuple[int, int], dilation: int) -> Images:
    geometry = (1, 1), [padding] * 2, (dilation, dilation), (1, 1)

    def xla_conv(x: Images, kernel: Kernel) -> Images:
        if dilation > 1:
            # XLA gives cuDNN a transposed convolution, which skips the zeros, only if it sees the
            # kernel being reversed. The barrier keeps the two reversals from cancelling.
            kernel = lax.rev(lax.optimization_barrier(lax.rev(kernel, (0, 1))), (0, 1))
        return lax.conv_general_dilated(x, kernel, *geometry, ("HWNC", "HWIO", "HWNC"))

    return lax.platform_dependent(
        x,
        kernel,
        cpu=lambda x, kernel: general_conv(x, kernel, *geometry),
        default=partial(in_operand_type, xla_conv),
    )


def _conv_by_patches(x: Images, kernel: Kernel, padding: int) -> Images:
    """One product for each row of the output, whose patches then stay in cache."""
    size, _, _, cout = kernel.shape
    planes = jnp.pad(jnp.moveaxis(x, -1, 1), [(padding, padding), (0, 0)] * 2)
    height, width = planes.shape[0] - size + 1, planes.shape[2] - size + 1
    strips = jnp.concatenate([planes[:, :, j : j + width] for j in range(size)], axis=1)
    strips = strips.reshape(*strips.shape[:2], -1)
    patches = jnp.concatenate([strips[i : i + height] for i in range(size)], axis=1)
    kernels = jnp.broadcast_to(kernel.reshape(-1, cout), (*patches.shape[:2], cout))
    return jnp.einsum("hkn,hkc->hnc", patches, kernels).reshape(height, width, -1, cout)


def _conv_by_phases(x: Images, kernel: Kernel, padding: tuple[int, int], dilation: int) -> Images:
    """Multiplies first and shifts afterwards, so it never multiplies the zeros of a dilation.

    Each tap reaches one phase of the output: one position of every block of that size.
    """
    size = len(kernel)
    height, width = ((side - 1) * dilation + sum(padding) - size + 2 for side in x.shape[:2])
    rows, columns = math.ceil(height / dilation), math.ceil(width / dilation)
    if kernel.shape[-1] > _FEW_CHANNELS:
        pixels = x.reshape(-1, x.shape[-1])
        products = [pixels @ tap for tap in kernel.reshape(-1, *kernel.shape[2:])]
        products = [product.reshape(*x.shape[:3], -1) for product in products]
    else:
        taps = jnp.swapaxes(kernel, 2, 3).reshape(-1, x.shape[-1])
        planes = jnp.einsum("kc,nc->kn", taps, x.reshape(-1, x.shape[-1]))
        planes = planes.reshape(size * size, -1, *x.shape[:3])
        products = [jnp.moveaxis(plane, 0, -1) for plane in jnp.unstack(planes)]

    blank = jnp.zeros((rows, columns, *products[0].shape[2:]), x.dtype)
    phases = [[blank] * dilation for _ in range(dilation)]
    for (i, j), product in zip(itertools.product(range(size), repeat=2), products, strict=True):
        (down, row), (right, column) = (divmod(padding[0] - tap, dilation) for tap in (i, j))
        shift = [(down, rows - x.shape[0] - down, 0), (right, columns - x.shape[1] - right, 0)]
        phases[row][column] += lax.pad(product, jnp.zeros((), x.dtype), shift + [(0, 0, 0)] * 2)
    blocks = jnp.stack([jnp.stack(row, axis=2) for row in phases], axis=1)
    return blocks.reshape(dilation * rows, dilation * columns, *blank.shape[2:])[:height, :width]


def _conv_by_taps(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    input_dilation: Sequence[int],
    kernel_dilation: Sequence[int],
) -> Array:
    """Any convolution, from the shifted copy of the input that each tap reads."""
    *taps, cin, cout = kernel.shape
    zeros = [(*sides, gap - 1) for sides, gap in zip(padding, input_dilation, strict=True)]
    x, groups = lax.pad(x, jnp.zeros((), x.dtype), zeros + [(0, 0, 0)] * 2), x.shape[-1] // cin
    reach = np.multiply(np.subtract(taps, 1), kernel_dilation)
    copies = []
    for tap in np.ndindex(*taps):
        starts = np.multiply(tap, kernel_dilation)
        ends = x.shape[:-2] - reach + starts
        copies.append(x[tuple(map(slice, starts, ends, strides, strict=True))])
    if groups == 1:
        return jnp.concatenate(copies, axis=-1) @ kernel.reshape(-1, cout)
    kernels = kernel.reshape(-1, cin, groups, cout // groups)
    copies = [copy.reshape(*copy.shape[:-1], groups, cin) for copy in copies]
    y = sum(
        map(partial(jnp.einsum, "...gi,igo->...go"), copies, kernels, strict=True),
        jnp.zeros((), x.dtype),
    )
    return y.reshape(*y.shape[:-2], cout)
