import math
import re

import numpy as np
import pytest

from glie.core.formatting import format_estimate
from glie.experiments.statistics import select_best


@pytest.mark.parametrize(
    ("value", "interval", "expected"),
    [
        (1547.2, (-90_000.4, 250_000), "1547 (-90,000 to 250,000)"),
        (0.51234, (0.48111, 0.54321), "0.512 (0.481 to 0.543)"),
        (-13.00012, (-13.00031, -13.0), "-13.00012 (-13.00031 to -13)"),
        (123_456.789, (123_456.7, 123_456.9), "123,456.79 (123,456.7 to 123,456.9)"),
        (1e-17, (-1, 1), "0 (-1 to 1)"),
        (0.3, (0.3, 0.1 + 0.2), "0.3 (0.3 to 0.3)"),
        (2.5, (-math.inf, math.inf), "2.5 (-∞ to ∞)"),
    ],
)
def test_format_estimate(value, interval, expected):
    assert format_estimate(value, interval) == expected


def test_format_estimate_preserves_magnitude_order_and_width():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        value = rng.normal() * 10.0 ** rng.integers(-20, 20)
        below, above = rng.random(2) * abs(value) * 10.0 ** rng.integers(-7, 8)
        text = format_estimate(value, (value - below, value + above)).replace(",", "")
        printed, low, high = map(float, re.fullmatch(r"(\S+) \((\S+) to (\S+)\)", text).groups())
        assert printed == pytest.approx(value, rel=0.005, abs=0)
        assert low <= printed <= high
        assert high - low == pytest.approx(below + above, rel=0.1, abs=0)


def test_winner_interval_contains_its_mean_when_outliers_are_rare():
    scores = np.full((20, 2), -13.0)
    scores[:4, 1] = -15
    mean, low, high = select_best(scores, higher_is_better=True).estimate_mean()
    assert low <= mean <= high
    scores = scores[:, ::-1]
    mean, low, high = select_best(scores, higher_is_better=True).estimate_mean()
    assert low <= mean < -13
    assert mean <= high
