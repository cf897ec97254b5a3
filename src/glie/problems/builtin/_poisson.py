"""The Poisson distribution, for random demand."""

import math


def compute_capped_poisson(mean: float, cap: int) -> list[float]:
    """Return the probability of each count from 0 to `cap`. The last includes the whole tail."""
    probabilities = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(cap)]
    return [*probabilities, max(0.0, 1 - math.fsum(probabilities))]
