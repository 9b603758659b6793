"""Temperature scaling (Guo et al., 2017): one number that turns scores into probabilities."""

import numpy as np
from jaxtyping import Float, Int

Scores = Float[np.ndarray, "examples classes"]


def probabilities(scores: Scores, temperature: float) -> Scores:
    """softmax(scores / temperature), in float64. The likeliest class has the highest score."""
    scaled = np.asarray(scores, float) / temperature
    odds = np.exp(scaled - scaled.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def fit_temperature(
    scores: Scores, labels: Int[np.ndarray, " examples"], least_error: float = 0.0
) -> float:
    """The temperature at which mean confidence equals accuracy on these examples.

    Maximum likelihood would let a few gross errors, which a hinge does little to soften, lower the
    confidence in all the rest. Half an error is added, so that none does not mean certainty.

    Args:
        scores: Of examples that the model has not been trained on.
        labels: Their classes.
        least_error: A floor for the error rate, if the model has been trained on them after all.

    >>> scores = np.array([[1.0, 0.0]] * 9)
    >>> temperature = fit_temperature(scores, np.array([0] * 7 + [1] * 2))
    >>> print(probabilities(scores[0], temperature).round(2))
    [0.75 0.25]
    """
    error = max((np.sum(scores.argmax(-1) != labels) + 0.5) / (len(labels) + 1), least_error)
    spread = float(np.ptp(scores, axis=-1).mean()) or 1.0
    low, high = np.log(spread) - 12, np.log(spread) + 6
    for _ in range(30):  # Confidence falls as the temperature rises, so bisection finds it.
        middle = (low + high) / 2
        is_too_sure = probabilities(scores, np.exp(middle)).max(-1).mean() > 1 - error
        low, high = (middle, high) if is_too_sure else (low, middle)
    return float(np.exp(high))
