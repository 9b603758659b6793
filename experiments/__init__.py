"""One short file per experiment: its recipes, its defaults and its outputs."""
