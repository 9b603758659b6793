"""The papers' networks as Flax modules, and how any module is called."""
