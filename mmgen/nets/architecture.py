"""Networks as data. An architecture is saved with a run, and says how to read its weights."""

import math
from dataclasses import dataclass

from mmgen.errors import UserError
from mmgen.nets.cpu.conv import Padding


@dataclass(frozen=True)
class Dense:
    units: int
    dropout: float = 0.0


@dataclass(frozen=True)
class Grid:
    """A dense layer whose units are laid out as an image."""

    height: int
    width: int
    channels: int
    dropout: float = 0.0


@dataclass(frozen=True)
class Conv:
    """A convolution, with 2×2 unpooling before it or max-pooling after it if asked."""

    channels: int
    size: int = 3
    padding: Padding = "same"
    unpool: bool = False
    pool: bool = False
    dropout: float = 0.0


Layer = Dense | Grid | Conv


@dataclass(frozen=True)
class Architecture:
    """An encoder and a decoder.

    Attributes:
        shape: One example's shape.
        canvas: The height and width to which images are padded, so that pooling divides them, and
            from which the decoder's output is cropped. Empty for a dense network.
        encoder: The hidden layers of the encoder.
        latents: The size of z.
        decoder: The hidden layers of the decoder, then its linear output layer.
        activation: What follows each hidden layer: "relu", "softplus" or "silu".
        feature_layers: How many of the encoder's last layers, side by side, are the features.
        input_noise: The deviation of Gaussian noise on what the encoder reads in training.
        masking: The mean share of its values that are hidden from it in training.
        reads_missing: Whether it is told which values are missing. Either way they read as zero.
    """

    shape: tuple[int, ...]
    canvas: tuple[int, ...]
    encoder: tuple[Layer, ...]
    latents: int
    decoder: tuple[Layer, ...]
    activation: str = "relu"
    feature_layers: int = 1
    input_noise: float = 0.0
    masking: float = 0.0
    reads_missing: bool = False

    @property
    def cpu_batch(self) -> int:
        """As many as stay in a core's cache, but enough to be worth reading the weights for."""
        area = math.prod(self.canvas)
        return max(40_000 // area, min(2**18 // area, 50), 1) if self.canvas else 500


def mnist_convnet(
    shape: tuple[int, ...], latents: int, heads: int, dropout: float, feature_dropout: float
) -> Architecture:
    """The MNIST network of Li et al., with `heads` outputs for each value of the input."""
    height, width, channels = require_images(shape, "A convolutional network")
    rows, columns = (max(1, math.ceil((size - 8) / 4)) for size in (height, width))
    return Architecture(
        shape=shape,
        canvas=(4 * rows + 8, 4 * columns + 8),
        encoder=(
            Conv(32, 5, "valid", pool=True, dropout=dropout),
            Conv(32),
            Conv(64, 3, "valid", pool=True, dropout=dropout),
            Conv(64),
            Conv(64),
            Dense(500, feature_dropout),
        ),
        latents=latents,
        decoder=(
            Dense(500),
            Grid(rows, columns, 64),
            Conv(64),
            Conv(64, 3, "full", unpool=True),
            Conv(32),
            Conv(32),
            Conv(heads * channels, 5, "full", unpool=True),
        ),
    )


def svhn_convnet(
    shape: tuple[int, ...], latents: int, heads: int, dropout: float, feature_dropout: float
) -> Architecture:
    """The SVHN network of Li et al."""
    height, width, channels = require_images(shape, "A convolutional network")
    rows, columns = math.ceil(height / 8), math.ceil(width / 8)
    return Architecture(
        shape=shape,
        canvas=(8 * rows, 8 * columns),
        encoder=(
            Conv(64, 5, pool=True),
            Conv(64, dropout=dropout),
            Conv(64, pool=True, dropout=dropout),
            Conv(96, dropout=dropout),
            Conv(96, pool=True, dropout=feature_dropout),
        ),
        latents=latents,
        decoder=(
            Grid(rows, columns, 96),
            Conv(96, unpool=True),
            Conv(64),
            Conv(64, unpool=True),
            Conv(64),
            Conv(heads * channels, 5, unpool=True),
        ),
    )


def mlp(
    shape: tuple[int, ...], latents: int, heads: int, dropout: float, feature_dropout: float
) -> Architecture:
    """Two softplus layers of 500 units each way. Both of the encoder's are the features."""
    return Architecture(
        shape=shape,
        canvas=(),
        encoder=(Dense(500, dropout), Dense(500, feature_dropout)),
        latents=latents,
        decoder=(Dense(500), Dense(500), Dense(heads * math.prod(shape))),
        activation="softplus",
        feature_layers=2,
    )


def deep_convnet(
    shape: tuple[int, ...], latents: int, heads: int, dropout: float, feature_dropout: float
) -> Architecture:
    """For images of any size: it halves them until no side is over six."""
    height, width, channels = require_images(shape, "A convolutional network")
    halvings = max(math.ceil(math.log2(max(height, width) / 6)), 2)
    rows, columns = (math.ceil(size / 2**halvings) for size in (height, width))
    widths = [min(16 * 2**index, 64) for index in range(halvings)]
    return Architecture(
        shape=shape,
        canvas=(rows * 2**halvings, columns * 2**halvings),
        encoder=(
            *(Conv(own, pool=True, dropout=dropout * (own == 64)) for own in widths),
            Conv(64),
            Dense(500, feature_dropout),
        ),
        latents=latents,
        decoder=(
            Dense(500),
            Grid(rows, columns, 64),
            *(Conv(own, unpool=True) for own in reversed(widths[:-1])),
            Conv(heads * channels, 5, unpool=True),
        ),
    )


def table(
    shape: tuple[int, ...], latents: int, heads: int, dropout: float, feature_dropout: float
) -> Architecture:
    """A smaller MLP, whose activation lets it learn from few rows and in few steps."""
    units = 256 if math.prod(shape) <= 256 else 512
    return Architecture(
        shape=shape,
        canvas=(),
        encoder=(Dense(units, dropout), Dense(units, feature_dropout)),
        latents=latents,
        decoder=(Dense(units), Dense(heads * math.prod(shape))),
        activation="silu",
        feature_layers=2,
    )


NETWORKS = {
    network.__name__: network for network in (mnist_convnet, svhn_convnet, deep_convnet, mlp, table)
}


def require_images(shape: tuple[int, ...], user: str) -> tuple[int, ...]:
    if len(shape) != 3:
        raise UserError(
            f"{user} needs images, but each example has shape {shape}. Save them as "
            "[examples, height, width], with any channels last, or pass --network=table."
        )
    return shape
