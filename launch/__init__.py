"""Puts a sweep on local workers, a Slurm cluster or a TPU VM: `python -m launch.sweep`."""
