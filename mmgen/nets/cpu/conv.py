"""Convolutions that are matrix products on a CPU and XLA's own on accelerators.

Images are [height, width, batch, channels]: moving along an image then moves whole contiguous
blocks. Kernels are square and [height, width, in, out], as in Flax.
"""

import itertools
from functools import partial
from typing import Literal

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from mmgen.nets.cpu import winograd
from mmgen.nets.precision import operand_type

Padding = Literal["valid", "same", "full"]
Images = Float[Array, "height width batch channels"]
Kernel = Float[Array, "size size cin cout"]

_FEW_CHANNELS = 8  # Too few to fill a vector register as the innermost axis.


def conv(x: Images, kernel: Kernel, padding: Padding) -> Images:
    """Cross-correlation at stride one, for a kernel of odd size."""
    zeros = zeros_per_side(len(kernel), padding)
    suits_winograd = (
        len(kernel) == 3 and x.shape[-1] > _FEW_CHANNELS and max(x.shape[:2]) <= winograd.MAX_SIZE
    )
    on_cpu = winograd.conv3x3 if suits_winograd else _conv_by_patches
    return lax.platform_dependent(
        x, kernel, cpu=partial(on_cpu, padding=zeros), default=partial(_xla_conv, padding=zeros)
    )


def unpool_conv(x: Images, kernel: Kernel, padding: Padding) -> Images:
    """Puts each value at the top left of a 2×2 block of zeros, then applies `conv`."""
    zeros = zeros_per_side(len(kernel), padding)
    return lax.platform_dependent(
        x,
        kernel,
        cpu=partial(_unpool_conv_by_phases, padding=zeros),
        default=partial(_xla_conv, padding=zeros, dilation=2),
    )


def zeros_per_side(kernel_size: int, padding: Padding) -> int:
    if kernel_size % 2 == 0:
        raise ValueError(f"The kernel's size must be odd, not {kernel_size}.")
    return {"valid": 0, "same": kernel_size // 2, "full": kernel_size - 1}[padding]


def _xla_conv(x: Images, kernel: Kernel, padding: int, dilation: int = 1) -> Images:
    dtype = operand_type(x)
    y = lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        window_strides=(1, 1),
        padding=[(padding, padding + dilation - 1)] * 2,
        lhs_dilation=(dilation, dilation),
        dimension_numbers=("HWNC", "HWIO", "HWNC"),
        precision=None if dtype == x.dtype else "default",
    )
    return y.astype(x.dtype)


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


def _unpool_conv_by_phases(x: Images, kernel: Kernel, padding: int) -> Images:
    """Never multiplies the zeros: each tap reaches one position of every 2×2 output block."""
    size = len(kernel)
    growth = padding - size // 2  # Of each phase's height and width, over the input's.
    if kernel.shape[-1] > _FEW_CHANNELS:
        pixels = x.reshape(-1, x.shape[-1])
        products = [pixels @ tap for tap in kernel.reshape(-1, *kernel.shape[2:])]
        products = [product.reshape(*x.shape[:3], -1) for product in products]
    else:
        taps = jnp.swapaxes(kernel, 2, 3).reshape(-1, x.shape[-1])
        planes = jnp.einsum("kc,nc->kn", taps, x.reshape(-1, x.shape[-1]))
        planes = planes.reshape(size * size, -1, *x.shape[:3])
        products = [jnp.moveaxis(plane, 0, -1) for plane in jnp.unstack(planes)]

    blank = jnp.zeros((x.shape[0] + growth, x.shape[1] + growth, *products[0].shape[2:]), x.dtype)
    phases = [[blank, blank], [blank, blank]]
    for (i, j), product in zip(itertools.product(range(size), repeat=2), products, strict=True):
        (down, row), (right, column) = divmod(padding - i, 2), divmod(padding - j, 2)
        shift = [(down, growth - down, 0), (right, growth - right, 0), (0, 0, 0), (0, 0, 0)]
        phases[row][column] += lax.pad(product, jnp.zeros((), x.dtype), shift)
    blocks = jnp.stack([jnp.stack(row, axis=2) for row in phases], axis=1)
    return blocks.reshape(2 * blank.shape[0], 2 * blank.shape[1], *blank.shape[2:])
