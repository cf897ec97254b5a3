"""Detection of probabilities that miss a sum of 1 only by rounding, such as 0.33, 0.33, 0.33."""

from collections.abc import Callable

import numpy as np

from glie.core.arrays import Flags, Floats, Integers
from glie.core.errors import DataError

_MAX_ROUNDING_ERROR = 0.02
"""The largest deviation from 1 that is attributed to rounding."""
_FLOAT32_ERROR = 1e-6
"""Single precision alone can leave a sum this far from 1."""


def find_rounded_rows(
    probabilities: Floats,
    row_starts: Integers,
    row_sums: Floats,
    format_row: Callable[[int], str],
    tolerances: Floats | None = None,
) -> Flags:
    """Return a mask of the rows whose sum deviates from 1 by rounding, and raise for any other.

    `tolerances` bounds each entry's rounding error. By default it is inferred from the digits.
    """
    deviations = np.abs(row_sums - 1)
    is_rounded = deviations > _FLOAT32_ERROR
    if not is_rounded.any():
        return is_rounded
    if tolerances is None:
        tolerances = _infer_tolerances(probabilities)
    # Rounding moves some entry by strictly less than its tolerance, so (0.5, 0.49) is a typo.
    is_explained = deviations < np.add.reduceat(tolerances, row_starts) * (1 - 1e-4)
    is_explained &= deviations < _MAX_ROUNDING_ERROR + _FLOAT32_ERROR
    is_invalid = is_rounded & ~is_explained
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise DataError(
            f"{format_row(row)}: the probabilities sum to {row_sums[row]:.7g}, and rounding does "
            "not explain it. Make them sum to 1."
        )
    return is_rounded


def _infer_tolerances(probabilities: Floats) -> Floats:
    """Return half a unit in each number's last decimal digit. 0.5 is read as 0.50; 0 is exact."""
    tolerances = np.zeros(len(probabilities))
    for digit_count in range(7, 1, -1):
        rounding_errors = np.abs(probabilities.round(digit_count) - probabilities)
        tolerances[rounding_errors < 1e-7 * probabilities] = 0.5 * 10.0**-digit_count
    return tolerances
