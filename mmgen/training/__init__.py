"""One trainer for every model: the step, the loop, evaluation and devices."""
