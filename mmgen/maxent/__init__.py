"""Maximum-entropy reconstruction (Baggenstoss, 2021), as pure functions of arrays.

A layer computes z = x @ weights. Under the MaxEnt prior of x's range, the best reconstruction is
λ(weights @ h), where h solves γ(h) = z. Leading axes broadcast, and results are per example.
Whole numbers and floats narrower than float32 are computed in float32.
"""

from mmgen.maxent.inversion import Solution, Status, gamma, invert, reconstruct
from mmgen.maxent.network import Layer, decode, encode, log_likelihood
from mmgen.maxent.priors import DATA_RANGES, activation, activation_slope, log_partition

__all__ = [
    "DATA_RANGES",
    "Layer",
    "Solution",
    "Status",
    "activation",
    "activation_slope",
    "decode",
    "encode",
    "gamma",
    "invert",
    "log_likelihood",
    "log_partition",
    "reconstruct",
]
