"""Puts a sweep on local devices, Slurm or TPU hosts."""
