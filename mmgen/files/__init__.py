"""A trained model's answers, from files to files, a piece at a time."""

from mmgen.files.jobs import impute, predict, sample

__all__ = ["impute", "predict", "sample"]
