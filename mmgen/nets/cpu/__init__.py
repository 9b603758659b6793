"""Layers that are tuned for a CPU. Accelerators get XLA's own."""
