"""Expands a grid of settings, trains its members, and gathers their results."""
