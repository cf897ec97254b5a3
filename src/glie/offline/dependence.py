"""A conservative test of conditional dependence, used to check the alignment of a log's rows."""

import math
from collections.abc import Iterable

import numpy as np

from glie.core.arrays import Array

SIGNIFICANCE_LEVEL = 1e-3
"""The significance level of the tests on a log."""
MAX_TESTED_ROWS = 200_000


def encode_pairs(first: Array, second: Array) -> Array:
    """Small non-negative codes for the distinct pairs of two arrays. `second` may hold -1."""
    keys = first.astype(np.int64) * (int(second.max()) + 2) + second + 1
    return keys if keys.max() < len(keys) else np.unique(keys, return_inverse=True)[1]


def has_effect(outcomes: Iterable[Array], factors: Iterable[Array], condition: Array) -> bool:
    """Whether the mean of any outcome depends on any factor, among rows with the same `condition`.

    Bernstein's inequality bounds the p-value of each factor level's residual sum, so rare large
    values raise no false alarm. Bonferroni's correction covers the number of levels.
    """
    factors = list(factors)
    counts = np.maximum(np.bincount(condition), 1)
    exponents = [np.zeros(1)]
    for values in outcomes:
        residuals = values - (np.bincount(condition, values) / counts)[condition]
        max_residual = np.abs(residuals).max()
        if max_residual <= 1e-9 * np.abs(values).max():
            continue
        residuals /= max_residual
        row_variances = (np.bincount(condition, residuals**2) / counts)[condition]
        for factor in factors:
            variances = np.bincount(factor, row_variances)
            sums = np.abs(np.bincount(factor, residuals))[variances > 0]
            exponents.append(sums**2 / (2 * (variances[variances > 0] + sums / 3)))
    all_exponents = np.concatenate(exponents)
    return bool(all_exponents.max() > math.log(2 * len(all_exponents) / SIGNIFICANCE_LEVEL))
