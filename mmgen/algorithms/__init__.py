"""Algorithms that use a trained model: Pegasos and imputation."""
