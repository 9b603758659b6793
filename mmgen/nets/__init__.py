"""Flax modules, and the tuned layers under them."""
