"""Algorithms that use a trained model: Pegasos, imputation, calibration and class mixtures."""
